"""The first blocks of Whisper's encoder (Radford et al., 2023), on a clip's own length."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.sequences import SequenceTransformer, joined, largest, mean, present, windows
from fewshot_jax.nets.transformer import ACTIVATIONS, Dense, standardised

_DECADES = 8  # Of power below a clip's loudest band. Whisper hears nothing quieter.
_CENTRE, _SPREAD = 7, 4  # Of its inputs, in a stored spectrogram's units.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Whisper(SequenceTransformer):
    """An architecture. Its methods run inside a compact module."""

    def enter(self, frames: jax.Array) -> jax.Array:
        return _Frames(self, name="stem")(frames)

    def leave(self, tokens: jax.Array) -> jax.Array:
        """The mean and the maximum over time of the standardised tokens: [n, 2 * width]."""
        kept, tokens = present(tokens), standardised(tokens, self.epsilon)
        return jnp.concatenate([mean(tokens, kept), largest(tokens, kept)], axis=1)


class _Frames(nn.Module):
    whisper: Whisper

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        """[n, frames, bands] -> [n, frames / 2, width]"""
        whisper, quietest = self.whisper, frames.max(axis=(1, 2), keepdims=True) - _DECADES
        maps = windows((jnp.maximum(frames, quietest) - _CENTRE) / _SPREAD, 2 * whisper.window)
        kept = present(windows(frames, 2 * whisper.window))[..., None]
        for stride in (1, 2):
            padded, length = jnp.pad(maps * kept, ((0, 0), (1, 1), (0, 0))), maps.shape[1]
            taps = jnp.concatenate([padded[:, at : at + length : stride] for at in range(3)], axis=-1)
            maps = ACTIVATIONS["gelu"](Dense(whisper.width, name=f"conv{stride}")(taps))
        positions = self.param("positions", nn.initializers.normal(0.02), (whisper.window, whisper.width))
        return joined((maps + positions[: maps.shape[1]]) * kept[:, ::2], frames.shape[0])
