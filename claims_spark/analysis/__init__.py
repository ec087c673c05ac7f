"""Clusters of codes, comorbid pairs, and episodes of care."""
