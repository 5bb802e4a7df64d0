"""Rebuilds the Omniglot that ships in the package from the prepared one: `python -m data_prep.bundle`."""

from pathlib import Path

import numpy as np

from fewshot_jax.data.files import prepared, records
from fewshot_jax.data.images import benchmarks
from fewshot_jax.data.images.decoding import decode_rows
from fewshot_jax.runtime.command import run


def bundle_omniglot(folder: Path = benchmarks.BUNDLED) -> None:
    index = prepared.benchmark_index("omniglot")
    preprocessing = benchmarks.BENCHMARKS["omniglot"].preprocessing
    levels = {}
    for split, content in index.splits.items():
        levels[split] = np.empty((len(content.digests), *preprocessing.shape), np.uint8)
        entries = records.tfds_entries(prepared.prepared_dir("omniglot"), [split])
        for row, pixels in decode_rows(content, entries, preprocessing):
            levels[split][row] = np.rint(pixels / benchmarks.BUNDLED_LEVEL)
    np.savez_compressed(folder / "omniglot_images.npz", allow_pickle=False, **levels)
    index.save(folder / "omniglot_index.npz")


if __name__ == "__main__":
    run(lambda argv: bundle_omniglot())
