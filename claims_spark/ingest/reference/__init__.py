"""Readers of the reference tables that the user supplies: code groupings and descriptions."""
