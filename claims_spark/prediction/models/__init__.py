"""Estimators, fitted models and their stored format."""
