"""Compiled inner loops. Each docstring gives the shapes of its arrays."""
