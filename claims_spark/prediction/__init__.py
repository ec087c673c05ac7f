"""Cohorts, shards, models, and how good their predictions are."""
