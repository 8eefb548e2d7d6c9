"""The verdict on each variable, and its reason."""
