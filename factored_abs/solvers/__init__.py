"""The solvers: each is a function from a ``Model`` to a ``Solution``."""
