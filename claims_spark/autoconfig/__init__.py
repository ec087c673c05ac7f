"""Inference of a config from input files, for `init`. It prints column names, and never a value."""
