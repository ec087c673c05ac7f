"""Parsers of single columns: identifiers, codes, dates, amounts and care settings."""
