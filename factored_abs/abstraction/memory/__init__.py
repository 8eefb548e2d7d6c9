"""Abstractions whose policies remember: windows of history, and beliefs."""
