"""Progress bars and warnings."""
