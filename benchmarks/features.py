"""A fixed sample of a benchmark's images, embedded once, as a dataset to draw episodes from."""

import collections
import operator
from typing import NamedTuple

import numpy as np

from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.data import Dataset, Split, Standardisation
from fewshot_jax.data.files import prepared, records
from fewshot_jax.data.files.entries import Content
from fewshot_jax.model import Model


class Sample(NamedTuple):
    dataset: str
    split: str
    images: int  # per class, at most
    classes: int = 50  # at most


VALIDATION = (
    Sample("mini_imagenet", "val", 30),
    Sample("omniglot", "val", 20, 24),
    Sample("cifar_fs", "val", 30),
)
TEST = (Sample("cub", "test", 20), Sample("fc100", "test", 40), Sample("mini_imagenet", "test", 40))


def sample_files(sample: Sample) -> dict[str, list[Content]]:
    """Each class's image files. Their order by a hash of the pixels is a shuffle that never changes."""
    found = collections.defaultdict(list)
    for entry in records.tfds_entries(prepared.prepared_dir(sample.dataset), [sample.split]):
        found[entry.label].append((entry.digest, entry.read()))
    names = sorted(np.random.default_rng(0).permutation(sorted(found))[: sample.classes].tolist())
    ordered = {name: sorted(found[name], key=operator.itemgetter(0)) for name in names}
    return {name: [content for _, content in files[: sample.images]] for name, files in ordered.items()}


def embedded(sample: Sample, model: Model) -> Dataset:
    return sampled(sample, Embedder.of(model))


def sampled(sample: Sample, embedder: Embedder) -> Dataset:
    return as_dataset(sample.dataset, sample.split, sample_files(sample), embedder)


def as_dataset(name: str, split: str, files: dict[str, list[Content]], embedder: Embedder) -> Dataset:
    """The cache of embeddings makes every call after the first quick."""
    features = embedder.all([content for each in files.values() for content in each], name, use_cache=True)
    sizes = np.array([len(each) for each in files.values()])
    encoding = embedder.reader.encoding
    if features.shape[1:] != encoding.shape:
        encoding = Standardisation([0] * features.shape[1], [1] * features.shape[1])
    return Dataset(name, "sample", "", {split: Split(features, tuple(files), sizes)}, encoding)
