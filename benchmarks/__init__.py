"""Ours beside each alternative, on the same input. Run `python -m benchmarks --help`."""
