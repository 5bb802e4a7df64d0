"""Prepares the benchmarks as TFDS datasets."""
