"""Makes prefixes, and places a text after one."""
