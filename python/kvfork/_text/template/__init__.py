"""Runs a model's chat template."""
