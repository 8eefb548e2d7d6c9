"""RDDL text to an unchecked syntax tree, in which every node keeps its position."""
