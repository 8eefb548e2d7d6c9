"""Reachable states, and the expectation operator over them."""
