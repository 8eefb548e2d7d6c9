"""Checks the names and types of a syntax tree."""
