"""Vision transformers (Dosovitskiy et al., 2021), with DINOv2's additions (Oquab et al., 2024)."""

import dataclasses
import math

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


@dataclasses.dataclass(frozen=True)
class ViT:
    """An architecture. Its methods run inside a compact module."""

    width: int
    depth: int
    heads: int
    hidden: int  # The width inside each block's MLP.
    patch: int
    grid: int  # Patches per side that the positions were learned for.
    epsilon: float
    layer_scale: bool = False
    gated: bool = False  # SwiGLU in place of GELU.

    def enter(self, images: jax.Array) -> jax.Array:
        return Tokens(self, name="stem")(images)

    def block(self, index: int, name: str) -> nn.Module:
        return Block(self, class_token_only=index == self.depth - 1, name=name)

    def leave(self, tokens: jax.Array) -> jax.Array:
        return LayerNorm(self.epsilon, name="norm")(tokens[:, 0])


class LayerNorm(nn.Module):
    """Its parameters are named as those of `Norm` are, so that one pattern selects both."""

    epsilon: float

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, tokens.shape[-1:])
        shift = self.param("shift", nn.initializers.zeros, tokens.shape[-1:])
        standard = jax.nn.standardize(tokens, epsilon=self.epsilon, algorithm="stable")  # type: ignore[call-arg]
        return standard * scale + shift


class Tokens(nn.Module):
    vit: ViT

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        """[n, h, w, channels] -> [n, 1 + patches, width]"""
        vit, initial = self.vit, nn.initializers.normal(0.02)
        rows, columns = (side // vit.patch for side in images.shape[1:3])
        whole = images[:, : rows * vit.patch, : columns * vit.patch]
        patches = einops.rearrange(whole, "n (r i) (c j) d -> n (r c) (i j d)", r=rows, c=columns)
        learned = self.param("positions", initial, (vit.grid, vit.grid, vit.width))
        positions = jnp.einsum(
            "ri,cj,ijd->rcd", _bicubic(rows, vit.grid), _bicubic(columns, vit.grid), learned
        )
        tokens = nn.Dense(vit.width, name="patches")(patches) + positions.reshape(-1, vit.width)
        first = self.param("class_token", initial, (vit.width,))
        return jnp.concatenate([jnp.broadcast_to(first, (len(images), 1, vit.width)), tokens], axis=1)


class _Heads(nn.Module):
    """A dense layer whose outputs are shared out among the heads."""

    vit: ViT

    def setup(self) -> None:
        self.kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.vit.width,) * 2)
        self.bias = self.param("bias", nn.initializers.zeros, (self.vit.width,))

    def weights(self) -> tuple[jax.Array, jax.Array]:
        """The kernel as [width, heads, width / heads], and the bias."""
        return self.kernel.reshape(self.vit.width, self.vit.heads, -1), self.bias

    def __call__(self, tokens: jax.Array) -> jax.Array:
        return einops.rearrange(tokens @ self.kernel + self.bias, "n t (h d) -> n h t d", h=self.vit.heads)


class Block(nn.Module):
    vit: ViT
    class_token_only: bool  # Nothing reads the last block's other tokens, which saves nearly all its work.

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        vit = self.vit
        normed = LayerNorm(vit.epsilon, name="norm1")(tokens)
        query, key, value = (_Heads(vit, name=name) for name in ("query", "key", "value"))
        if self.class_token_only:
            # With one query, it is cheaper to carry it back through the keys' projection, and to project
            # only the mean of the values. The keys' bias cancels in the softmax.
            (keys, _), (values, bias) = key.weights(), value.weights()
            probes = jnp.einsum("nhd,whd->nhw", query(normed[:, :1])[:, :, 0], keys)
            means = _attend(probes, normed, normed, vit.width // vit.heads)
            attended = jnp.einsum("nhw,whd->nhd", means, values).reshape(-1, 1, vit.width) + bias
            tokens = tokens[:, :1]
        else:
            attended = _attend(query(normed), key(normed), value(normed), vit.width // vit.heads)
            attended = einops.rearrange(attended, "n h t d -> n t (h d)")
        tokens = tokens + self._scaled("gain1", nn.Dense(vit.width, name="output")(attended))

        normed = LayerNorm(vit.epsilon, name="norm2")(tokens)
        hidden = nn.Dense(vit.hidden * (1 + vit.gated), name="expand")(normed)
        if vit.gated:
            hidden = nn.silu(hidden[..., : vit.hidden]) * hidden[..., vit.hidden :]
        else:  # GELU. JAX's own goes through erfc, which is slower.
            hidden = hidden * (1 + jax.lax.erf(hidden * math.sqrt(0.5))) / 2
        return tokens + self._scaled("gain2", nn.Dense(vit.width, name="contract")(hidden))

    def _scaled(self, name: str, branch: jax.Array) -> jax.Array:
        if not self.vit.layer_scale:
            return branch
        return branch * self.param(name, nn.initializers.ones, branch.shape[-1:])


def _attend(query: jax.Array, key: jax.Array, value: jax.Array, head_width: int) -> jax.Array:
    scores = (query / math.sqrt(head_width)) @ key.mT
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return (weights @ value) / weights.sum(axis=-1, keepdims=True)  # The outputs are fewer to divide.


def _bicubic(new: int, old: int) -> np.ndarray:
    """[new, old]: PyTorch's bicubic resampling. `jax.image` has another kernel, and other edges."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    x, a = np.abs(taps - centres), -0.75
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    sources = taps.clip(0, old - 1)[..., None] == np.arange(old)
    return (weights[..., None] * sources).sum(axis=1, dtype=np.float32)
