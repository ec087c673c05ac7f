"""Test-set predictions, evaluation tables and feature ablation."""
