"""Streams inputs through the part of a model that no task changes."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
from tqdm.auto import tqdm

from fewshot_jax.classifier.cache import EmbeddingCache
from fewshot_jax.data import Encoding
from fewshot_jax.data.loading import reader_for
from fewshot_jax.data.sequences import stacked
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.batched import THREADS, Batched
from fewshot_jax.learner import Embedding, Variables
from fewshot_jax.model import Model
from fewshot_jax.nets.precision import in_precision

_LARGEST_CACHED = 2**14  # Values per input. The inputs of a block that adapts would soon fill a disk.


class Embedded(NamedTuple):
    identity: str  # What the input's content is known by. It is empty if others may equal it by chance.
    value: np.ndarray

    @property
    def digest(self) -> bytes:
        """Equal for one input, even if it came once as a file and once as pixels."""
        return hashlib.sha256(self.value.tobytes()).digest()


class _Prepared(NamedTuple):
    digest: bytes
    identity: str
    value: np.ndarray
    is_embedded: bool


class Embedder:
    """Without an `embedding`, it gives the encoded inputs."""

    def __init__(self, embedding: Embedding | None, variables: Variables, encoding: Encoding) -> None:
        self.reader = reader_for(encoding)
        self._embed = embedding and Batched(embedding, variables, encoding=encoding)

    @classmethod
    def of(cls, model: Model) -> Self:
        """For the part of the model's learner that runs once per input, in the model's precision."""
        learner = model.learner.for_testing().inductive()
        embedding, _ = learner.split_embedding() or (None, None)
        variables = in_precision(learner.embedding_variables(model.variables), model.precision)
        return cls(embedding, variables, model.encoding)

    @functools.cached_property
    def _cache(self) -> EmbeddingCache | None:
        if self._embed is None:
            return None
        encoding = self.reader.encoding
        program = self._embed.program(np.zeros(encoding.shape, encoding.dtype))
        shape, dtype = program.out_info.shape[1:], program.out_info.dtype
        if math.prod(shape) > _LARGEST_CACHED or dtype != np.float32 or (encoding.is_sequence and shape[1:]):
            return None
        reading = f"{encoding} {self.reader.version}".encode()
        return EmbeddingCache(
            hashlib.sha256(reading + self._embed.fingerprint(program)).hexdigest()[:32], shape
        )

    def windows(
        self, items: Sequence[Any], description: str, use_cache: bool
    ) -> Iterator[list[Embedded | UserError]]:
        """Yields the items' embeddings in order, some at a time. An error says why one cannot be read."""
        cache, unit = self._cache if use_cache else None, f" {self.reader.encoding.kind}"
        size = self.reader.window
        progress = tqdm(desc=description, total=len(items), unit=unit, leave=False, disable=None)
        with progress, ThreadPoolExecutor(THREADS) as pool:

            def begin(start: int) -> Iterator[_Prepared | UserError]:
                window = items[start : start + size]
                names = [self.reader.name(item, start + index) for index, item in enumerate(window)]
                return pool.map(functools.partial(self._prepare, cache), window, names)

            # Each window is read while the one before it is embedded.
            for window, _ in itertools.pairwise(map(begin, range(0, len(items) + size, size))):
                yield (finished := self._finish(list(window), cache))
                progress.update(len(finished))

    def map[Result](
        self,
        function: Callable[[list[Embedded]], Iterable[Result]],
        items: Sequence[Any],
        description: str,
        use_cache: bool,
    ) -> Iterator[Result | UserError]:
        """Yields each item's result or why it cannot be read. `function` gets some embeddings at a time."""
        for window in self.windows(items, description, use_cache):
            embedded = [each for each in window if isinstance(each, Embedded)]
            found = iter(function(embedded) if embedded else ())
            yield from (each if isinstance(each, UserError) else next(found) for each in window)

    def each(self, items: Sequence[Any], description: str, use_cache: bool) -> Iterator[Embedded]:
        """An unreadable item is an error."""
        return readable(itertools.chain.from_iterable(self.windows(items, description, use_cache)))

    def all(self, items: Sequence[Any], description: str, use_cache: bool) -> np.ndarray:
        """The embeddings, stacked."""
        return stacked([each.value for each in self.each(items, description, use_cache)])

    def _prepare(self, cache: EmbeddingCache | None, item: Any, name: str) -> _Prepared | UserError:
        try:
            digest = self.reader.digest(content := self.reader.read(item, name))
            identity = digest[:8].hex() if self.reader.is_distinctive(content) else ""
            if cache and (known := cache.get(digest)) is not None:
                return _Prepared(digest, identity, known, True)
            return _Prepared(digest, identity, self.reader.encode(content, name), False)
        except UserError as error:
            return error

    def _finish(
        self, prepared: list[_Prepared | UserError], cache: EmbeddingCache | None
    ) -> list[Embedded | UserError]:
        new = {x.digest: x.value for x in prepared if isinstance(x, _Prepared) and not x.is_embedded}
        if new and self._embed:
            new = dict(
                zip(new, self._embed.each(list(new.values()), self.reader.encoding.is_sequence), strict=True)
            )
            if cache:
                cache.put(new)
        return [
            x if isinstance(x, UserError) else Embedded(x.identity, new.get(x.digest, x.value))
            for x in prepared
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class Embeds:
    """For a dataclass whose cached `embedder` holds weights on the device."""

    def replacing(self, **changes: Any) -> Self:
        """A copy with the same embedder."""
        copy = dataclasses.replace(self, **changes)
        vars(copy).update({name: kept for name, kept in vars(self).items() if name == "embedder"})
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """Devices cannot be pickled, so what is placed on them is made again."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def readable[Result](results: Iterable[Result | UserError]) -> Iterator[Result]:
    """Raises the first error among the results."""
    for each in results:
        if isinstance(each, UserError):
            raise each
        yield each
