"""Strings to token ids and back. Nothing here needs the engine."""
