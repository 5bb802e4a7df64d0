"""Benchmarks and your own images as class-indexed arrays."""

from fewshot_jax.data.arrays import from_arrays
from fewshot_jax.data.benchmarks import BENCHMARKS
from fewshot_jax.data.dataset import SPLITS, Dataset, Preprocessing, Split
from fewshot_jax.data.images import read_image
from fewshot_jax.data.loading import default_preprocessing, load_dataset, native_size

__all__ = [
    "BENCHMARKS",
    "SPLITS",
    "Dataset",
    "Preprocessing",
    "Split",
    "default_preprocessing",
    "from_arrays",
    "load_dataset",
    "native_size",
    "read_image",
]
