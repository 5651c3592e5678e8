"""Turns people's files into text."""
