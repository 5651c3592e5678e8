"""The batch runner: rows go in, and their results or errors come out in order."""
