"""Asks the model about given text: scores, surprisals and choices."""
