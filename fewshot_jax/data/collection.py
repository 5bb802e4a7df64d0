"""A dataset of texts or clips, from all its examples in memory."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Sequence

import numpy as np

from fewshot_jax.data.arrangement import Catalogue
from fewshot_jax.data.dataset import Dataset, Split
from fewshot_jax.data.encoding import Encoding
from fewshot_jax.data.sequences import ragged

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Collection:
    """
    Attributes:
        recordings: For each example, the recording that it was cut from. It is empty for a whole one.
        is_benchmark: Whether it keeps its copies, as published results do.
        targets: For each example, unless its class is its target.
    """

    name: str
    edition: str
    noun: str
    catalogue: Catalogue
    recordings: Sequence[str] = ()
    is_benchmark: bool = False
    targets: np.ndarray | None = None

    def dataset(self, encoding: Encoding, encode: Callable[[int], np.ndarray], for_testing: bool) -> Dataset:
        """`encode` gives a row's stored input. Neither the files' names nor their order matter."""
        digests = np.array(self.catalogue.digests, np.int64)
        catalogue = self.catalogue._replace(digests=None) if self.is_benchmark else self.catalogue
        numbered, notices = catalogue.arranged(self.name, self.noun, for_testing)
        for notice in notices:
            logger.warning("%s", notice)
        splits, own, fingerprint = dict[str, Split](), {}, hashlib.sha256()
        for split, part in numbered.items():
            rows, recordings = self._in_order(part, digests)
            own[split], inputs = digests[rows], ragged([encode(row) for row in rows.tolist()])
            targets = None if self.targets is None else self.targets[rows]
            splits[split] = dataclasses.replace(part, inputs=inputs, targets=targets, recordings=recordings)
            fingerprint.update(repr((split, part.class_names, splits[split].draw_sizes.tolist())).encode())
            fingerprint.update(own[split].astype("<i8").tobytes())
        described = self.name, self.edition, fingerprint.hexdigest()[:16]
        return Dataset(*described, splits, encoding, digests=own, is_benchmark=self.is_benchmark)

    def _in_order(self, part: Split, digests: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows by class, recording and content, and their recordings' numbers if any are given."""
        rows, owners = part.inputs, np.repeat(np.arange(len(part.class_sizes)), part.class_sizes)
        if not any(self.recordings):
            return rows[np.lexsort((digests[rows], owners))], None
        names = [self.recordings[row] or f"\n{digests[row]}" for row in rows]
        order = np.lexsort((digests[rows], recordings := np.unique(names, return_inverse=True)[1], owners))
        return rows[order], recordings[order]
