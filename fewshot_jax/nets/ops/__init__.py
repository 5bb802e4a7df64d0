"""Tuned operations. No method knows of them."""
