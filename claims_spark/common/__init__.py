"""Helpers with no knowledge of claims: arrays, hashing, compilation and machine resources."""
