"""Checks what callers give, and refuses it before any work is done."""
