"""Benchmarks and your own data, as arrays to draw episodes from."""

from fewshot_jax.data.audio.log_mel import LogMel
from fewshot_jax.data.dataset import SPLITS, Dataset, Format, Split
from fewshot_jax.data.encoding import Encoding
from fewshot_jax.data.images.arrays import from_arrays
from fewshot_jax.data.images.loading import default_preprocessing, native_size
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.images.reading import read_image
from fewshot_jax.data.loading import BENCHMARKS, load_dataset
from fewshot_jax.data.regression import from_tasks
from fewshot_jax.data.text.loading import from_texts, intents
from fewshot_jax.data.text.tokens import Tokens
from fewshot_jax.data.vectors.rows import from_features
from fewshot_jax.data.vectors.standardisation import Standardisation

__all__ = [
    "BENCHMARKS",
    "SPLITS",
    "Dataset",
    "Encoding",
    "Format",
    "LogMel",
    "Preprocessing",
    "Split",
    "Standardisation",
    "Tokens",
    "default_preprocessing",
    "from_arrays",
    "from_features",
    "from_tasks",
    "from_texts",
    "intents",
    "load_dataset",
    "native_size",
    "read_image",
]
