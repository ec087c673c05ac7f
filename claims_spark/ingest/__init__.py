"""Conversion of raw claims and patient tables to patient histories, with a reconciliation of every row and amount."""
