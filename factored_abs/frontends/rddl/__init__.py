"""RDDL text to a checked syntax tree, and from there to a ground model."""
