"""What can be read off a model's expressions without listing a state."""
