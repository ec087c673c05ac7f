"""Steps that several stages run."""
