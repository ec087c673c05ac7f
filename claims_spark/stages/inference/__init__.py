"""The commands that apply a saved model to new claims: `score`, `validate` and `vectors`."""
