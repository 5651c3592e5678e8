"""Strings to token ids and back. Nothing here needs a loaded model."""
