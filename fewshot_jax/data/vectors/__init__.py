"""Feature vectors and 1-D signals."""
