"""The supervised autoencoder and its training."""
