"""Parsing of patient tables, and their validation against the claims."""
