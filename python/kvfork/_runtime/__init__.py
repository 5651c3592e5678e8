"""A loaded model's parts, and the downloads that bring its files."""
