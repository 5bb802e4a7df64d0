"""The encoding of feature vectors and signals."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from fewshot_jax.data.encoding import Encoding
from fewshot_jax.errors import UserError

_OFFSET, _LEAST_RANGE = 1e4, 10  # A column starts at 0 if it lies so many ranges away, as a timestamp may.
_LONGER = 4  # An axis that is this many times as long as the one before it is time.


@dataclasses.dataclass(frozen=True)
class Standardisation(Encoding):
    """float32 [features] or [length, channels], with each feature or channel shifted and scaled.

    Attributes:
        length: Of a signal. None for feature vectors.
        names: The headings of the features, if they came from a table.
    """

    kind = "rows"
    mean: Sequence[float] = (0.0,)
    scale: Sequence[float] = (1.0,)
    length: int | None = None
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field, kind in (("mean", float), ("scale", float), ("names", str)):
            object.__setattr__(self, field, tuple(map(kind, getattr(self, field))))

    @classmethod
    def of(cls, inputs: np.ndarray, names: Sequence[str] = ()) -> Self:
        """The one that gives these inputs a mean of 0 and a deviation of 1."""
        inputs = time_first(inputs)
        values = inputs.reshape(-1, inputs.shape[-1])
        scale = np.where(values.max(axis=0) > values.min(axis=0), values.std(axis=0, dtype=np.float64), 1)
        length = inputs.shape[1] if inputs.ndim == 3 else None
        return cls(values.mean(axis=0, dtype=np.float64), scale.tolist(), length, names)

    @classmethod
    def unchanged(cls, inputs: np.ndarray, names: Sequence[str] = ()) -> Self:
        """The one that leaves such inputs as they are, but for an offset that float32 would lose them in."""
        *length, width = (inputs := time_first(inputs)).shape[1:]
        low, high = (extreme(inputs.reshape(-1, width), axis=0).astype(float) for extreme in (np.min, np.max))
        offsets = np.where(np.abs(low) > _OFFSET * np.maximum(high - low, _LEAST_RANGE), low, 0)
        return cls(offsets.tolist(), [1] * width, length[0] if length else None, names)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length, len(self.mean)) if self.length else (len(self.mean),)

    @property
    def backbones(self) -> tuple[str, ...]:
        return ("conv1d", "mlp") if self.length else ("residual_mlp", "mlp", "conv1d")

    def encode(self, inputs: np.ndarray, what: str) -> np.ndarray:
        """[n, ...] in the data's own units -> [n, *shape]. A message calls them `what`."""
        inputs = time_first(inputs)
        if (*inputs.shape[1:], 1) == self.shape:  # A table's rows, as signals of one channel.
            inputs = inputs[..., None]
        if inputs.shape[1:] != self.shape:
            raise UserError(
                f"{what} has inputs of shape {inputs.shape[1:]}, but the model takes {self.shape}."
            )
        mean, scale = self._arrays
        return ((inputs - mean) / scale).astype(np.float32)

    @functools.cached_property
    def _arrays(self) -> np.ndarray:
        return np.array([self.mean, self.scale])

    def places(self, headings: Sequence[str], what: str) -> list[int]:
        """Where each of its features is among the headings."""
        place = {heading: index for index, heading in enumerate(headings)}
        if missing := [name for name in self.names if name not in place]:
            raise UserError(f"{what} has no column of numbers headed {missing[0]!r}, which the model needs.")
        return [place[name] for name in self.names]

    def to_units(self, floats: np.ndarray) -> np.ndarray:
        return floats * self.scale + self.mean


def time_first(inputs: np.ndarray) -> np.ndarray:
    """Signals [n, channels, length], as PyTorch has them, become [n, length, channels]."""
    return (
        inputs.swapaxes(1, 2) if inputs.ndim == 3 and inputs.shape[2] >= _LONGER * inputs.shape[1] else inputs
    )
