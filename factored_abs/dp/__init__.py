"""Dynamic programming on an explicit MDP, written once against its expectation operator."""
