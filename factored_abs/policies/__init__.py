"""Ways to act in a model, and how they are simulated, saved and explained."""
