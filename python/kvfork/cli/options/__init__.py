"""Flags that several commands share. A group of flags reaches its command as one argument."""
