"""What can be dropped from a model, and why."""
