"""The code systems and their registry."""
