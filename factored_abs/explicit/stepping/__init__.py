"""One step of a model on batches of states: legal actions, exact outcomes and samples."""
