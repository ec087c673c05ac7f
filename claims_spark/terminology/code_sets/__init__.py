"""Code selectors, and their resolution to sets of codes across ICD versions."""
