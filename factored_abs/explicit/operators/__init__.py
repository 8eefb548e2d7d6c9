"""The expectation over next states: as a sparse matrix, or as a contraction of products."""
