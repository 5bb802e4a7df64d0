"""Streams pictures through the part of a model that no task changes."""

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
        self, embedding: Embedding | None, variables: Variables, preprocessing: Preprocessing, cache: bool
    ) -> None:
        self._preprocessing = preprocessing
        self._cache: EmbeddingCache | None = None
        self._embed: Batched | None = None
        if embedding is None:
            return
        # The head is left out so that all heads share one cache.
        body = variables | {"params": {k: v for k, v in variables["params"].items() if k != "head"}}
        self._embed = Batched(embedding, body, Parallel.create())
        program = self._embed.program(np.zeros(preprocessing.shape, np.uint8))
        shape, dtype = program.out_info.shape[1:], program.out_info.dtype
        if cache and math.prod(shape) <= _LARGEST_CACHED and dtype == np.float32:
            reader = f"{preprocessing} {PIL.__version__}".encode()
            fingerprint = hashlib.sha256(reader + self._embed.fingerprint(program)).hexdigest()
            self._cache = EmbeddingCache(fingerprint[:32], shape)

    def windows(self, sources: Sequence[Picture], description: str) -> Iterator[list[Embedded]]:
        """Yields the pictures' embeddings in order, some at a time."""
        progress = tqdm(desc=description, total=len(sources), unit=" images", leave=False, disable=None)
        with progress, ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(sources), _WINDOW):
                window = sources[start : start + _WINDOW]
                names = [pictures.name_of(picture, start + index) for index, picture in enumerate(window)]
                yield self._finish(list(pool.map(self._prepare, window, names)))
                progress.update(len(window))

    def all(self, sources: Sequence[Picture], description: str) -> np.ndarray:
        """The embeddings, stacked. An unreadable picture is an error."""
        return np.concatenate([stacked(window) for window in self.windows(sources, description)])

    def _prepare(self, picture: Picture, name: str) -> tuple[bytes | None, Embedded]:
        """A key with the pixels that have yet to be embedded, or None with the result."""
        try:
            content = pictures.read(picture, name)
        except UserError as error:
            return None, error
        key = pictures.digest(content)
        if self._cache and (known := self._cache.get(key)) is not None:
            return None, known
        try:
            return key, images.preprocess(images.decode(content, name), self._preprocessing)
        except UserError as error:
            return None, error

    def _finish(self, prepared: list[tuple[bytes | None, Embedded]]) -> list[Embedded]:
        new = {key: pixels for key, pixels in prepared if key and isinstance(pixels, np.ndarray)}
        if new and self._embed:
            new = dict(zip(new, self._embed(np.stack(list(new.values()))), strict=True))
            if self._cache:
                self._cache.put(new)
        return [new[key] if key else result for key, result in prepared]


def stacked(window: list[Embedded]) -> np.ndarray:
    for each in window:
        if isinstance(each, UserError):
            raise each
    return np.array(window)
