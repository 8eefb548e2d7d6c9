"""Builds a model from Python expressions."""
