"""Asks the model about given text: scores and surprisals."""
