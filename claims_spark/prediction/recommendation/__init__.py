"""Suspected conditions: the chronic conditions that a patient's record suggests but does not have."""
