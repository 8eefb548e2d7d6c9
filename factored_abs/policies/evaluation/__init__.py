"""What a policy earns: simulated, or computed from its Markov chain."""
