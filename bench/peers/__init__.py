"""Runs other engines beside kvfork, on the same work. Run it with `make bench-peers`."""
