"""Discovery of input files, and reading of each file format into batches of strings."""
