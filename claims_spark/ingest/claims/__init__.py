"""Parsing of claim rows, and their resolution to final-action claims."""
