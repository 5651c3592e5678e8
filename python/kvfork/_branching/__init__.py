"""Tries candidates at the positions of a text."""
