"""Streams pictures through the part of a model that no task changes."""

import functools
import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL
from tqdm.auto import tqdm

from fewshot_jax.batched import Batched
from fewshot_jax.classifier import pictures
from fewshot_jax.classifier.cache import EmbeddingCache
from fewshot_jax.classifier.pictures import Picture
from fewshot_jax.data import Preprocessing, images
from fewshot_jax.errors import UserError
from fewshot_jax.learner import Embedding, Variables
from fewshot_jax.parallel import Parallel

_WINDOW = 96  # Pictures in memory at once. It is a multiple of the usual batches.
_LARGEST_CACHED = 2**14  # Values per image. The inputs of a block that adapts would soon fill a disk.
_THREADS = min(8, os.cpu_count() or 1)

Embedded = np.ndarray | UserError  # The error says why the picture cannot be read.


class Embedder:
    """Without an `embedding`, it gives the preprocessed pixels."""

    def __init__(
        self, embedding: Embedding | None, variables: Variables, preprocessing: Preprocessing
    ) -> None:
        self._preprocessing = preprocessing
        self._embed: Batched | None = None
        if embedding is None:
            return
        # The head is left out so that all heads share one cache.
        body = variables | {"params": {k: v for k, v in variables["params"].items() if k != "head"}}
        self._embed = Batched(embedding, body, Parallel.create())

    @functools.cached_property
    def _cache(self) -> EmbeddingCache | None:
        if self._embed is None:
            return None
        program = self._embed.program(np.zeros(self._preprocessing.shape, np.uint8))
        shape, dtype = program.out_info.shape[1:], program.out_info.dtype
        if math.prod(shape) > _LARGEST_CACHED or dtype != np.float32:
            return None
        reader = f"{self._preprocessing} {PIL.__version__} {images.VERSION}".encode()
        return EmbeddingCache(
            hashlib.sha256(reader + self._embed.fingerprint(program)).hexdigest()[:32], shape
        )

    def windows(
        self, sources: Sequence[Picture], description: str, use_cache: bool
    ) -> Iterator[list[Embedded]]:
        """Yields the pictures' embeddings in order, some at a time."""
        cache = self._cache if use_cache else None
        progress = tqdm(desc=description, total=len(sources), unit=" images", leave=False, disable=None)
        with progress, ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(sources), _WINDOW):
                window = sources[start : start + _WINDOW]
                names = [pictures.name_of(picture, start + index) for index, picture in enumerate(window)]
                yield self._finish(
                    list(pool.map(functools.partial(self._prepare, cache), window, names)), cache
                )
                progress.update(len(window))

    def all(self, sources: Sequence[Picture], description: str, use_cache: bool) -> np.ndarray:
        """The embeddings, stacked. An unreadable picture is an error."""
        return np.concatenate([stacked(window) for window in self.windows(sources, description, use_cache)])

    def _prepare(
        self, cache: EmbeddingCache | None, picture: Picture, name: str
    ) -> tuple[bytes | None, Embedded]:
        """A key with the pixels that have yet to be embedded, or None with the result."""
        try:
            content = pictures.read(picture, name)
        except UserError as error:
            return None, error
        key = pictures.digest(content)
        if cache and (known := cache.get(key)) is not None:
            return None, known
        try:
            return key, images.preprocess(pictures.decoded(content, name), self._preprocessing)
        except UserError as error:
            return None, error

    def _finish(
        self, prepared: list[tuple[bytes | None, Embedded]], cache: EmbeddingCache | None
    ) -> list[Embedded]:
        new = {key: pixels for key, pixels in prepared if key and isinstance(pixels, np.ndarray)}
        if new and self._embed:
            new = dict(zip(new, self._embed(np.stack(list(new.values()))), strict=True))
            if cache:
                cache.put(new)
        return [new[key] if key else result for key, result in prepared]


def stacked(window: list[Embedded]) -> np.ndarray:
    for each in window:
        if isinstance(each, UserError):
            raise each
    return np.array(window)
