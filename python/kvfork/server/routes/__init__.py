"""The routes, with the shapes of their requests and replies."""
