"""Code embeddings: co-occurrence counting, matrix factorization and evaluation."""
