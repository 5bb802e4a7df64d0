"""A pretrained network as a backbone: `early` stays as it is, and `penult`, its last blocks, may change."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.language_model import LanguageModel
from fewshot_jax.nets.resnet import ResNet
from fewshot_jax.nets.sentence_encoder import SentenceEncoder
from fewshot_jax.nets.vit import ViT
from fewshot_jax.nets.whisper import Whisper

_VIEWED = (ViT, SentenceEncoder)
_FAMILIES: dict[str, Any] = {
    each.__name__: each for each in (ViT, ResNet, SentenceEncoder, Whisper, LanguageModel)
}


@dataclasses.dataclass(frozen=True)
class ImageInputs:
    """How a publisher resizes pictures: to `size`, keeping the central `crop` share, with a Pillow filter."""

    size: int
    crop: float | None
    resample: str


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """All that there is to a pretrained network but its weights. `hub` reads both.

    Attributes:
        preprocessing, mean, deviation: Of a network for pictures.
        reads_text: Whether it can embed a class's name, by itself or by a text tower.
    """

    architecture: ViT | ResNet | SentenceEncoder | Whisper | LanguageModel
    preprocessing: ImageInputs | None = None
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    reads_text: bool = False

    @property
    def second_view(self) -> tuple[int, float] | None:
        """How many values a backbone can give besides its features, if any, and their handicap."""
        own = self.architecture
        return (own.second_view, own.view_handicap) if isinstance(own, _VIEWED) else None

    def backbone(
        self, blocks: int = 1, weights: Callable[[], Tree] | None = None, second_view: bool = False
    ) -> Backbone:
        """The backbone whose last `blocks` blocks may change. It starts from `weights()`, if given.

        With `second_view`, its features end in that view of what enters its last block.
        """
        depth = self.architecture.depth
        if not 1 <= blocks <= depth:
            raise UserError(f"model.blocks is {blocks}, but must be from 1 to this backbone's {depth}.")
        early, penult = (
            _Component(self, range(depth - blocks), True),
            _Component(self, range(depth - blocks, depth), False, second_view),
        )
        divided = weights and _ByComponent(weights, early.blocks)
        return Backbone(
            (("early", early), ("penult", penult)),
            frozen=("early",),
            weights=divided,
            normalises=False,
            architecture=self.architecture,
        )

    def maps(self, blocks: int, params: Tree, images: jax.Array) -> jax.Array:
        """The features [n, rows, columns, channels] after some of the blocks, given `Weights`' parameters."""
        assert isinstance(self.architecture, ViT | ResNet)
        outputs: Any = _Component(self, range(blocks), True).apply({"params": params}, images, None)
        return self.architecture.maps(outputs)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"family": type(self.architecture).__name__}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in record["architecture"].items()}
        architecture, resizing = _FAMILIES[record["family"]](**fields), record["preprocessing"]
        preprocessing = resizing and ImageInputs(*(resizing[name] for name in ("size", "crop", "resample")))
        statistics = tuple(record["mean"]), tuple(record["deviation"])
        return cls(architecture, preprocessing, *statistics, record.get("reads_text", False))


@dataclasses.dataclass(frozen=True)
class _ByComponent:
    weights: Callable[[], Tree]
    early_blocks: range

    def __call__(self) -> Tree:
        rest = dict(self.weights())
        names = ["stem", *(f"block{index + 1}" for index in self.early_blocks)]
        return {"early": {name: rest.pop(name) for name in names}, "penult": rest}


class _Component(nn.Module):
    """Some blocks in a row. The `first` component takes the inputs, and the other gives features."""

    network: Pretrained
    blocks: range
    first: bool
    second_view: bool = False

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        network, architecture = self.network, self.network.architecture
        if self.first:
            if network.preprocessing:
                inputs = (inputs - jnp.array(network.mean)) / jnp.array(network.deviation)
            inputs = architecture.enter(inputs)
        for index in self.blocks:
            before, inputs = inputs, architecture.block(index, name=f"block{index + 1}")(inputs)
        if self.first:
            return inputs
        if self.second_view and isinstance(architecture, _VIEWED):
            return jnp.concatenate([architecture.leave(inputs), architecture.view(before)], axis=1)
        return architecture.leave(inputs)
