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
from fewshot_jax.nets.vit import REGIONS, ViT

_FAMILIES = {"ViT": ViT, "ResNet": ResNet}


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
        reads_text: Whether its publisher has a text tower for it.
    """

    architecture: ViT | ResNet
    preprocessing: ImageInputs
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    reads_text: bool = False

    @property
    def encoding_record(self) -> dict[str, Any]:
        """The publisher's resizing, on the whole picture. Its crop would hide a subject at one side."""
        return {"kind": "images", "size": self.preprocessing.size, "resample": self.preprocessing.resample}

    @property
    def region_values(self) -> int:
        """How many values describe the regions of a picture, where a backbone gives those."""
        return REGIONS * self.architecture.width if isinstance(self.architecture, ViT) else 0

    def backbone(
        self, blocks: int = 1, weights: Callable[[], Tree] | None = None, regions: bool = False
    ) -> Backbone:
        """The backbone whose last `blocks` blocks may change. It starts from `weights()`, if given.

        With `regions`, its features end in the `region_values` that enter its last block.
        """
        depth = self.architecture.depth
        if not 1 <= blocks <= depth:
            raise UserError(f"model.blocks is {blocks}, but must be from 1 to this backbone's {depth}.")
        early, penult = (
            _Component(self, range(depth - blocks), True),
            _Component(self, range(depth - blocks, depth), False, regions),
        )
        divided = weights and _ByComponent(weights, early.blocks)
        return Backbone(
            (("early", early), ("penult", penult)), frozen=("early",), weights=divided, normalises=False
        )

    def maps(self, blocks: int, params: Tree, images: jax.Array) -> jax.Array:
        """The features [n, rows, columns, channels] after some of the blocks, given `Weights`' parameters."""
        outputs: Any = _Component(self, range(blocks), True).apply({"params": params}, images, None)
        return self.architecture.maps(outputs)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"family": type(self.architecture).__name__}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in record["architecture"].items()}
        architecture, preprocessing = (
            _FAMILIES[record["family"]](**fields),
            ImageInputs(*(record["preprocessing"][name] for name in ("size", "crop", "resample"))),
        )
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
    """Some blocks in a row. The `first` component takes images, and the other gives features."""

    network: Pretrained
    blocks: range
    first: bool
    regions: bool = False

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        network, architecture = self.network, self.network.architecture
        if self.first:
            inputs = architecture.enter((inputs - jnp.array(network.mean)) / jnp.array(network.deviation))
        for index in self.blocks:
            before, inputs = inputs, architecture.block(index, name=f"block{index + 1}")(inputs)
        if self.first:
            return inputs
        if self.regions and isinstance(architecture, ViT):
            return jnp.concatenate([architecture.leave(inputs), architecture.regions(before)], axis=1)
        return architecture.leave(inputs)
