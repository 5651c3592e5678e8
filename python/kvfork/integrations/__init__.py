"""Backends for other tools. Each needs its own extra, and uses only public names of kvfork."""
