"""The feature families. `features.registry` lists them in column order."""
