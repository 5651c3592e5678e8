"""The documents that a store keeps for their owners. Prefix files are only a cache of them."""
