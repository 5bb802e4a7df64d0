"""A support set, once it is embedded."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.classifier.labels import Labels


@dataclasses.dataclass(frozen=True, eq=False)
class Support:
    """Every example in the order in which it was given, copies included.

    Attributes:
        embeddings: [n, ...]. None if they are not kept.
    """

    labels: Labels = dataclasses.field(default_factory=list)
    names: Sequence[str] = ()
    identities: Sequence[str] = ()
    embeddings: np.ndarray | None = None

    @classmethod
    def of(
        cls, embedder: Embedder, items: Sequence[Any], labels: Labels, names: Sequence[str], use_cache: bool
    ) -> Support:
        if not items:
            return cls()
        identities, values = zip(*embedder.each(items, "Examples", use_cache), strict=True)
        return cls(labels, names, identities, np.array(values))

    def united(self) -> Support:
        """An input that was given several times has all its labels in each place."""
        labels = collections.defaultdict[str, set[Any]](set)
        for identity, each in zip(self.identities, self.labels, strict=True):
            labels[identity].update(each)
        return dataclasses.replace(self, labels=[tuple(sorted(labels[each])) for each in self.identities])

    def followed_by(self, later: Support) -> Support:
        """Both. An input that comes again takes its later labels."""
        if later.embeddings is None or self.embeddings is None:
            return later if later.labels else self
        corrected = dict(zip(later.identities, later.labels, strict=True))
        return Support(
            [*map(corrected.get, self.identities, self.labels, strict=True), *later.labels],
            [*self.names, *later.names],
            [*self.identities, *later.identities],
            np.concatenate([self.embeddings, later.embeddings]),
        )

    def distinct_rows(self) -> np.ndarray:
        """The first row of each input in each class. A copy that stayed would vouch for its original."""
        first: dict[tuple[Any, bytes], int] = {}
        for row, labels in enumerate(self.labels):
            assert self.embeddings is not None
            first.setdefault((labels, hashlib.sha256(self.embeddings[row].tobytes()).digest()), row)
        return np.array(list(first.values()), int)
