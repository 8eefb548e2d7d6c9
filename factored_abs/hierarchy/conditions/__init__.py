"""Dietterich's five abstraction conditions, proved on the factored model."""
