"""Drugs: the ingredients of each NDC, and the classes of each ingredient."""
