"""Reconciliation of every file, row, code and amount. It contains counts and sums, never a patient's data."""
