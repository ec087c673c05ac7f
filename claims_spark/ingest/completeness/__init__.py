"""Estimation of the date range and the completeness of each source."""
