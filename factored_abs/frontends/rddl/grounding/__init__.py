"""A checked program to the ground model."""
