"""A support set, once it is embedded."""

import collections
import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fewshot_jax.classifier.embedder import Embedded, Embedder
from fewshot_jax.classifier.labels import Labels
from fewshot_jax.data.sequences import stacked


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
        return cls(labels, names, identities, stacked(values))

    @functools.cached_property
    def keys(self) -> list[Hashable]:
        """Equal for the rows of one input, even if it came once as a file and once as pixels."""
        if self.embeddings is None:
            return list(self.identities)
        embedded = map(Embedded, self.identities, self.embeddings, strict=True)
        first: dict[str, bytes] = {}  # Two embeddings of one text may differ by rounding.
        return [
            first.setdefault(x.identity, x.digest) if x.identity else row for row, x in enumerate(embedded)
        ]

    def labels_of(self, embedded: Embedded) -> tuple[Any, ...] | None:
        """Those that an input was given, if it is one of the examples."""
        if not embedded.identity:
            return None
        found = self._labels.get(embedded.identity)
        return self._labels.get(embedded.digest) if found is None else found

    def only(self, rows: np.ndarray) -> Support:
        labels, names, identities = (
            [each[row] for row in rows] for each in (self.labels, self.names, self.identities)
        )
        return Support(labels, names, identities, None if self.embeddings is None else self.embeddings[rows])  # type: ignore[arg-type]

    def united(self) -> Support:
        """An input that was given several times has all its labels in each place."""
        labels = collections.defaultdict[Hashable, set[Any]](set)
        for key, each in zip(self.keys, self.labels, strict=True):
            labels[key].update(each)
        return dataclasses.replace(self, labels=[tuple(sorted(labels[key])) for key in self.keys])

    def followed_by(self, later: Support, multilabel: bool) -> Support:
        """Both. An input that comes again takes its later labels or, if all are of new classes, adds them."""
        later = later.united() if multilabel else later
        if later.embeddings is None or self.embeddings is None:
            return later if later.labels else self
        known, labels = set().union(*self.labels), []
        for identity, embedding, old in zip(self.identities, self.embeddings, self.labels, strict=True):
            new = later.labels_of(Embedded(identity, embedding))
            adds = multilabel and new and known.isdisjoint(new)
            labels.append(old if new is None or adds else new)
        both = Support(
            [*labels, *later.labels],
            [*self.names, *later.names],
            [*self.identities, *later.identities],
            np.concatenate([self.embeddings, later.embeddings]),
        )
        return both.united() if multilabel else both

    def distinct_rows(self) -> np.ndarray:
        """The first row of each input in each class. A copy that stayed would vouch for its original."""
        first: dict[Hashable, int] = {}
        for row, pair in enumerate(zip(self.labels, self.keys, strict=True)):
            first.setdefault(pair, row)
        return np.array(list(first.values()), int)

    @functools.cached_property
    def _labels(self) -> dict[Hashable, tuple[Any, ...]]:
        return dict(zip([*self.keys, *self.identities], 2 * self.labels, strict=True))
