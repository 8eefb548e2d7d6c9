"""Ways to make a model: from RDDL, from Python, and from arrays."""
