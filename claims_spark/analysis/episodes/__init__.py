"""Episodes of care and their cost."""
