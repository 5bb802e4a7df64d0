"""A classifier from a few labelled pictures."""
