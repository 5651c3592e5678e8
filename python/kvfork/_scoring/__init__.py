"""Asks the model about given text: scores, surprisals, choices and candidates."""
