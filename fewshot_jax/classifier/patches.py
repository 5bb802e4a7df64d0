"""How far each patch of a picture lies from all the patches of some good ones (as in PatchCore)."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.classifier import novelty
from fewshot_jax.classifier.embedder import Embedded, Embedder, Embeds
from fewshot_jax.data import Encoding
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.batched import Batched
from fewshot_jax.heads.base import in_full_precision
from fewshot_jax.heads.prototypes import unit
from fewshot_jax.learner import Variables
from fewshot_jax.model import DEFAULT, Model
from fewshot_jax.nets.hub.network import Pretrained
from fewshot_jax.nets.precision import in_precision

MOST_EXAMPLES = 1000
_MOST_PATCHES = 2**16  # With more, an equal sample of each picture's stands for them.
_MOST_JUDGED = 200
# Chosen on the half of the magnetic tiles that the results do not use.
SIZE, _DEPTH, _WORST = 336, 0.75, 0.02


class Finding(NamedTuple):
    score: float
    heat: np.ndarray  # [rows, columns]: each patch's distance, which is 1 less a cosine.


@dataclasses.dataclass(frozen=True)
class Patches:
    """An embedding: pictures -> unit features [n, rows, columns, channels], from a late block."""

    network: Pretrained

    def __call__(self, params: Variables, images: jax.Array) -> jax.Array:
        return unit(self.network.maps(int(_DEPTH * self.network.architecture.depth), params, images))


@dataclasses.dataclass(frozen=True, eq=False)
class Inspector(Embeds):
    """
    Attributes:
        bank: [examples, patches, channels]
        threshold: The score that about 1 in 20 good pictures exceed.
    """

    patches: Patches
    params: Variables
    encoding: Encoding
    bank: np.ndarray | None = None
    threshold: float = math.nan

    @classmethod
    def open(cls, name: Any = None, size: int | None = None, precision: str = "auto") -> Self:
        model = Model.load(name or DEFAULT)
        if not (model.network and model.network.preprocessing) or model.is_trained:
            raise UserError(f"{name} is no pretrained network for pictures: name one such as {DEFAULT}.")
        model = model.at(size or SIZE, precision)
        params = model.variables["params"]["early"] | model.variables["params"]["penult"]
        assert model.network is not None
        return cls(Patches(model.network), in_precision(params, model.precision), model.encoding)

    @functools.cached_property
    def embedder(self) -> Embedder:
        return Embedder(self.patches, self.params, self.encoding)

    def learn(self, items: Sequence[Any]) -> Self:
        """Sets the threshold by the examples' own scores, each against the others."""
        if len(items) > MOST_EXAMPLES:
            raise UserError(f"There are {len(items):,} good examples: give at most {MOST_EXAMPLES:,}.")
        if len(items) < 2:
            raise UserError(_TOO_FEW)
        reader, random = self.embedder.reader, np.random.default_rng(0)
        encoding = reader.for_examples(items, [reader.name(item, index) for index, item in enumerate(items)])
        inspector = self if encoding == self.encoding else dataclasses.replace(self, encoding=encoding)
        samples, judged, seen = list[np.ndarray](), dict[int, np.ndarray](), set[bytes]()
        for each in inspector.embedder.each(items, "Examples", use_cache=False):
            if (digest := each.digest) not in seen:  # A copy would vouch for it.
                seen.add(digest)
                maps = each.value
                if len(samples) % -(-len(items) // _MOST_JUDGED) == 0:
                    judged[len(samples)] = maps
                flat = maps.reshape(-1, maps.shape[-1])
                samples.append(flat[random.permutation(len(flat))[: _MOST_PATCHES // len(items)]])
        if len(samples) < 2:
            raise UserError(_TOO_FEW)
        bank = jnp.asarray(np.stack(samples))
        scores = [score(np.asarray(_heat(bank, maps[None], own))) for own, maps in judged.items()]
        return inspector.replacing(bank=np.asarray(bank), threshold=novelty.threshold(np.array(scores)))

    def findings(self, items: Sequence[Any]) -> Iterator[Finding | UserError]:
        """Yields each item's in turn, or the reason why it cannot be read."""
        return self.embedder.map(self._find, items, "Inspecting", use_cache=False)

    def _find(self, inputs: list[Embedded]) -> list[Finding]:
        return [Finding(score(heat), heat) for heat in self._heat(np.stack([each.value for each in inputs]))]

    @functools.cached_property
    def _heat(self) -> Batched:
        return Batched(_heat, self.bank)


_TOO_FEW = "Give at least two different good examples: their differences set the threshold."


def score(heat: np.ndarray) -> float:
    """The mean distance of the picture's furthest patches."""
    return float(np.sort(heat, axis=None)[-math.ceil(_WORST * heat.size) :].mean())


@jax.jit
@in_full_precision
def _heat(bank: jax.Array, maps: jax.Array, left_out: int = -1) -> jax.Array:
    cosines = jax.lax.map(lambda example: (maps @ example.T).max(axis=-1), bank)
    is_kept = (jnp.arange(len(bank)) != left_out)[:, None, None, None]
    return (1 - cosines.max(axis=0, where=is_kept, initial=-1)).clip(0)
