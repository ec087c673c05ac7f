"""The comparison of new claims with those that trained a model."""
