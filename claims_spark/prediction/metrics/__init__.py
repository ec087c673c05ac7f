"""Discrimination and calibration metrics, and their confidence intervals."""
