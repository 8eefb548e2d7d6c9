"""Proposes a MAXQ hierarchy from the factored model, and judges it with the prover and the solver."""
