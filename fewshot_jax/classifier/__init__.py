"""A classifier from a few labelled examples."""
