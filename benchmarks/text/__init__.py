"""Benchmarks of few-shot text classification."""
