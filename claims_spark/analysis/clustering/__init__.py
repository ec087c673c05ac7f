"""k-means clustering of code embeddings, and its diagnostics."""
