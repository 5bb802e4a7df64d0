"""Vision transformers (Dosovitskiy et al., 2021), in the forms of DINOv2, CLIP and SigLIP too."""

import dataclasses
import math
from typing import ClassVar

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.nets.transformer import Block, Dense, Transformer, standardised

_REGIONS = 4  # The quarters of a picture.
_INITIAL = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViT(Transformer):
    """An architecture. Its methods run inside a compact module.

    Attributes:
        grid: The patches per side that the positions were learned for.
        registers: Learned tokens that nothing reads (Darcet et al., 2024).
        antialias: Whether the positions are smoothed as they shrink to a picture's own grid.
        class_token: Without one, a learned query pools the tokens at the end.
        first_norm: Whether a norm precedes the blocks.
        projection: If above 0, the width of a last linear layer.
    """

    view_handicap: ClassVar = 6.0  # As `heads.Selected` takes it. Chosen on validation classes.
    patch: int
    grid: int
    registers: int = 0
    antialias: bool = False
    class_token: bool = True
    first_norm: bool = False
    projection: int = 0

    def enter(self, images: jax.Array) -> jax.Array:
        return Tokens(self, name="stem")(images)

    def block(self, index: int, name: str) -> nn.Module:
        return Block(self, first_only=self.class_token and index == self.depth - 1, name=name)

    def leave(self, tokens: jax.Array) -> jax.Array:
        if not self.class_token:
            return _Pooling(self, name="pooling")(self.norm(tokens, "norm"))
        features = self.norm(tokens[:, 0], "norm")
        return Dense(self.projection, name="projection")(features) if self.projection else features

    def maps(self, tokens: jax.Array) -> jax.Array:
        """A square picture's patch tokens, standardised: [n, rows, columns, width]."""
        patches = standardised(tokens[:, self.class_token + self.registers :], self.epsilon)
        return einops.rearrange(patches, "n (r c) d -> n r c d", r=math.isqrt(patches.shape[1]))

    @property
    def second_view(self) -> int:
        return _REGIONS * self.width

    def view(self, tokens: jax.Array) -> jax.Array:
        """The mean patch token of each quarter of the picture: [n, second_view]."""
        maps = self.maps(tokens)
        side, half = maps.shape[1], -(-maps.shape[1] // 2)
        halves = (slice(half), slice(side - half, side))
        return jnp.concatenate([maps[:, r, c].mean(axis=(1, 2)) for r in halves for c in halves], axis=1)


class Tokens(nn.Module):
    vit: ViT

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        """[n, h, w, channels] -> [n, tokens, width]: any class token, any registers, and the patches."""
        vit = self.vit
        rows, columns = (side // vit.patch for side in images.shape[1:3])
        whole = images[:, : rows * vit.patch, : columns * vit.patch]
        patches = einops.rearrange(whole, "n (r i) (c j) d -> n (r c) (i j d)", r=rows, c=columns)
        learned = self.param("positions", _INITIAL, (vit.grid, vit.grid, vit.width))
        resampling = (_bicubic(side, vit.grid, vit.antialias) for side in (rows, columns))
        positions = jnp.einsum("ri,cj,ijd->rcd", *resampling, learned)
        parts = [self.param("class_token", _INITIAL, (vit.width,))[None]] if vit.class_token else []
        parts += [self.param("registers", _INITIAL, (vit.registers, vit.width))] if vit.registers else []
        parts = [jnp.broadcast_to(each, (images.shape[0], *each.shape)) for each in parts]
        parts.append(Dense(vit.width, name="patches")(patches) + positions.reshape(-1, vit.width))
        tokens = jnp.concatenate(parts, axis=1)
        return vit.norm(tokens, "norm") if vit.first_norm else tokens


class _Pooling(nn.Module):
    vit: ViT

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        probe = self.param("probe", _INITIAL, (self.vit.width,))
        pooled = self.vit.attention_of_one(jnp.broadcast_to(probe, tokens[:, :1].shape), tokens)[:, 0]
        return pooled + self.vit.mlp(self.vit.norm(pooled, "norm2"))


def _bicubic(new: int, old: int, antialias: bool) -> np.ndarray:
    """[new, old]: PyTorch's bicubic resampling, which has another kernel and other edges when it smooths."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if antialias:
        weights = _cubic(np.abs(np.arange(old) - centres) / max(1, old / new), -0.5)
        return np.float32(weights / weights.sum(axis=1, keepdims=True))
    taps = np.floor(centres) + np.arange(-1, 3)
    sources = taps.clip(0, old - 1)[..., None] == np.arange(old)
    return (_cubic(np.abs(taps - centres), -0.75)[..., None] * sources).sum(axis=1, dtype=np.float32)


def _cubic(x: np.ndarray, a: float) -> np.ndarray:
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4) * (x < 2))
