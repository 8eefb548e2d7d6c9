"""Irrelevance as a condition on the values of non-fluents."""
