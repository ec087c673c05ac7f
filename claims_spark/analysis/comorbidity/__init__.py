"""Association tests for pairs of conditions."""
