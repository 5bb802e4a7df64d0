"""A pretrained network as a backbone: `early` stays as it is, and `penult`, its last blocks, may change."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.resnet import ResNet
from fewshot_jax.nets.vit import ViT

_FAMILIES = {"ViT": ViT, "ResNet": ResNet}


@dataclasses.dataclass(frozen=True)
class ImageInputs:
    """How a publisher resizes pictures: to `size`, keeping the central `crop` share, with a Pillow filter."""

    size: int
    crop: float | None
    resample: str


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """All that there is to a pretrained network but its weights. `hub` reads both."""

    architecture: ViT | ResNet
    preprocessing: ImageInputs
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @property
    def encoding_record(self) -> dict[str, Any]:
        """The publisher's resizing, on the whole picture. Its crop would hide a subject at one side."""
        return {"kind": "images", "size": self.preprocessing.size, "resample": self.preprocessing.resample}

    def backbone(self, blocks: int = 1, weights: Callable[[], Tree] | None = None) -> Backbone:
        """The backbone whose last `blocks` blocks may change. It starts from `weights()`, if given."""
        depth = self.architecture.depth
        if not 1 <= blocks <= depth:
            raise UserError(f"model.blocks is {blocks}, but must be from 1 to this backbone's {depth}.")
        early, penult = (
            _Component(self, range(depth - blocks), True),
            _Component(self, range(depth - blocks, depth), False),
        )
        divided = weights and _ByComponent(weights, early.blocks)
        return Backbone(
            (("early", early), ("penult", penult)), frozen=("early",), weights=divided, normalises=False
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"family": type(self.architecture).__name__}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in record["architecture"].items()}
        architecture, preprocessing = (
            _FAMILIES[record["family"]](**fields),
            ImageInputs(*(record["preprocessing"][name] for name in ("size", "crop", "resample"))),
        )
        return cls(architecture, preprocessing, tuple(record["mean"]), tuple(record["deviation"]))


@dataclasses.dataclass(frozen=True)
class _ByComponent:
    weights: Callable[[], Tree]
    early_blocks: range

    def __call__(self) -> Tree:
        rest = dict(self.weights())
        names = ["stem", *(f"block{index + 1}" for index in self.early_blocks)]
        return {"early": {name: rest.pop(name) for name in names}, "penult": rest}


class _Component(nn.Module):
    """Some blocks in a row. The `first` component takes images, and the other gives features."""

    network: Pretrained
    blocks: range
    first: bool

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        network, architecture = self.network, self.network.architecture
        if self.first:
            inputs = architecture.enter((inputs - jnp.array(network.mean)) / jnp.array(network.deviation))
        for index in self.blocks:
            inputs = architecture.block(index, name=f"block{index + 1}")(inputs)
        return inputs if self.first else architecture.leave(inputs)
