"""Measures kvfork against what the machine allows. Run it with `make bench`."""
