"""The stage runner and its cache invalidation. It is given its stages, and names none."""
