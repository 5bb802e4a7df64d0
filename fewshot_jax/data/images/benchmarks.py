"""The standard benchmarks: their conventions, and opening what `fewshot prepare` wrote."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewshot_jax.data.dataset import Dataset
from fewshot_jax.data.files import records
from fewshot_jax.data.files.index import Index
from fewshot_jax.data.files.prepared import benchmark_index, cache_dir, prepare_again, prepared_dir
from fewshot_jax.data.images.decoding import Protocol, cached_pixels, lazy_dataset
from fewshot_jax.data.images.preprocessing import Preprocessing

BUNDLED = Path(__file__).with_name("bundled")
BUNDLED_LEVEL = 17  # The bundled Omniglot has 16 grey levels, which halves its size.


class Convention(NamedTuple):
    preprocessing: Preprocessing
    protocol: Protocol = Protocol()


BENCHMARKS = {
    "omniglot": Convention(
        Preprocessing(28, channels=1, invert=True), Protocol(rotations=True, families=True)
    ),
    "mini_imagenet": Convention(Preprocessing(84)),
    "fc100": Convention(Preprocessing(32)),
    "cifar_fs": Convention(Preprocessing(32)),
    "cub": Convention(Preprocessing(84), Protocol(zoom=1.5)),
}


def load_benchmark(name: str, preprocessing: Preprocessing) -> Dataset:
    if name == "omniglot" and preprocessing.size == BENCHMARKS[name].preprocessing.size:
        return _load_bundled_omniglot(preprocessing)
    index, protocol = benchmark_index(name), BENCHMARKS[name].protocol
    eight_bits = dataclasses.replace(preprocessing, least_bits=8)  # As all their pictures have.
    folder, cache = prepared_dir(name), cache_dir(name)

    def pixels(split: str) -> np.ndarray:
        entries = functools.partial(records.tfds_entries, folder, [split])
        return cached_pixels(cache, index.splits[split], entries, eight_bits, protocol)

    remedy = f"run {prepare_again(name)} with a source that has it"
    return dataclasses.replace(
        lazy_dataset(name, index, preprocessing, protocol, pixels),
        missing_split_remedy=remedy,
        is_benchmark=True,
    )


def _load_bundled_omniglot(preprocessing: Preprocessing) -> Dataset:
    index = Index.load(BUNDLED / "omniglot_index.npz", "reinstall fewshot-jax")
    protocol = BENCHMARKS["omniglot"].protocol

    def pixels(split: str) -> np.ndarray:
        with np.load(BUNDLED / "omniglot_images.npz") as file:
            ink = file[split] * np.uint8(BUNDLED_LEVEL)
        upright = ink if preprocessing.invert else ~ink
        turned = np.concatenate([np.rot90(upright, turn, axes=(1, 2)) for turn in range(protocol.turns)])
        return np.ascontiguousarray(np.broadcast_to(turned, (len(turned), *preprocessing.shape)))

    return dataclasses.replace(
        lazy_dataset("omniglot", index, preprocessing, protocol, pixels), is_benchmark=True
    )
