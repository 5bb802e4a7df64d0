"""The encoding of pictures."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from fewshot_jax.data.encoding import Encoding
from fewshot_jax.errors import UserError

MAX_SIZE = 1024
SMALLEST_FOR_BACKBONES = 16  # They halve it four times.


@dataclasses.dataclass(frozen=True)
class Preprocessing(Encoding):
    """The encoding of pictures: uint8 [size, size, channels], which a backbone gets from 0 to 1.

    Attributes:
        crop: Keep this share of the shorter side, from the middle. By default all is squeezed to a square.
        resample: The name of a Pillow filter.
        least_bits: A picture of more than 8 bits is scaled by those that it uses, but by at least these.
    """

    kind, dtype = "images", np.uint8
    transforms = ("augment.crop", "augment.flip", "augment.colour", "model.mirror", "classes.rotation")
    size: int
    channels: int = 3
    invert: bool = False
    crop: float | None = None
    resample: str = "lanczos"
    least_bits: int = 8

    def __post_init__(self) -> None:
        if not 1 <= self.size <= MAX_SIZE:
            raise UserError(f"The image size is {self.size}; choose one from 1 to {MAX_SIZE}.")
        if self.channels not in (1, 3):
            raise UserError(f"Images cannot have {self.channels} channels; choose 1 or 3.")

    def with_bits(self, bits: int) -> Self:
        """For a set of pictures whose deepest has `bits`, so that its dark ones stay dark."""
        return dataclasses.replace(self, least_bits=max(self.least_bits, bits))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels

    @property
    def backbones(self) -> tuple[str, ...]:
        return "conv4", "resnet12", "mlp"

    def to_float(self, stored: jax.Array) -> jax.Array:
        return stored / 255

    def resized(self, size: int | None) -> Self:
        if size is not None and size < SMALLEST_FOR_BACKBONES:
            raise UserError(
                f"The image size is {size}, but the backbones need at least {SMALLEST_FOR_BACKBONES}."
            )
        return dataclasses.replace(self, size=size or self.size)

    def shared(self, others: Sequence[Any]) -> Self:
        """The least that loses nothing of any: the largest size and the most channels."""
        every = [self, *others]
        return dataclasses.replace(
            self,
            size=max(each.size for each in every),
            channels=max(each.channels for each in every),
            invert=all(each.invert for each in every),
        )

    def columns(self) -> dict[str, Any]:
        return {"image_size": self.size}
