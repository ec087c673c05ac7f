"""Training data: sparse batches, their Parquet shards, censoring weights and the training patients' ids."""
