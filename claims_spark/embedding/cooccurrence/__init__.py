"""The code co-occurrence matrix and its vocabulary."""
