"""Applying a saved model: scores, explanations and patient vectors."""
