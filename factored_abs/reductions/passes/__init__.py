"""The pruning passes. Each maps a model to a ``Reduction``."""
