"""Measures the systems that learn in context."""
