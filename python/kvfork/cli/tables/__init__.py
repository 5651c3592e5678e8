"""Rows in and results out, for every command that works through a file.

A command describes its rows with a `Schema`, reads them with `open_table`, and gives each row's
results to the writer that `open_writer` makes for a `Destination`.
"""
