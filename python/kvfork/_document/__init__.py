"""Lays a document out for questions, and keeps a store's documents."""
