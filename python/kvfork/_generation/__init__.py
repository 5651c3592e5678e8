"""What generate, chat and ask have in common: settings in, a stream of deltas out."""
