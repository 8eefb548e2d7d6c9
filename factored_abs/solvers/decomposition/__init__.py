"""Bounds on the optimal value, and a good policy, for models too large to enumerate."""
