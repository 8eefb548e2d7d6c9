"""Sets of states as binary decision diagrams (BDDs), for pruning, MAXQ and discovery."""
