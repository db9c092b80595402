"""A run from its claim to its ending, and what follows it: a retry, a stage or a park."""
