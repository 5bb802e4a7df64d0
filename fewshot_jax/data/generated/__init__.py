"""Data that is computed, and not read."""
