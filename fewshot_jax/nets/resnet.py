"""ImageNet's residual networks (He et al., 2016), for pretrained weights."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.nets.ops.convolution import convolve, windows


@dataclasses.dataclass(frozen=True)
class ResNet:
    """An architecture. Its methods run inside a compact module."""

    stem: int
    widths: tuple[int, ...]  # Each stage's output channels.
    depths: tuple[int, ...]
    bottleneck: bool

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """Each block's stage, and its place there."""
        return [(stage, place) for stage, depth in enumerate(self.depths) for place in range(depth)]

    @property
    def depth(self) -> int:
        return sum(self.depths)

    def enter(self, images: jax.Array) -> jax.Array:
        maps = nn.relu(Layer(self.stem, 7, 2, name="stem")(images))
        return functools.reduce(jnp.maximum, windows(maps, 3, 2))  # Twice as fast as `max_pool`.

    def block(self, index: int, name: str) -> nn.Module:
        stage, place = self.blocks[index]
        return Block(self.widths[stage], 2 if stage > 0 and place == 0 else 1, self.bottleneck, name=name)

    def leave(self, maps: jax.Array) -> jax.Array:
        return maps.mean(axis=(1, 2))

    def maps(self, maps: jax.Array) -> jax.Array:
        return maps


class Layer(nn.Module):
    """A convolution, and a batch norm whose stored statistics are folded into its scale and shift."""

    filters: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        shape = (self.size, self.size, maps.shape[-1], self.filters)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, (self.filters,))
        shift = self.param("shift", nn.initializers.zeros, (self.filters,))
        return convolve(maps, kernel, self.stride) * scale + shift


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        if self.bottleneck:
            layers = [(self.width // 4, 1, 1), (self.width // 4, 3, self.stride), (self.width, 1, 1)]
        maps = inputs
        for index, layer in enumerate(layers):
            maps = Layer(*layer, name=f"layer{index + 1}")(nn.relu(maps) if index else maps)
        if self.stride > 1 or inputs.shape[-1] != self.width:
            inputs = Layer(self.width, 1, self.stride, name="shortcut")(inputs)
        return nn.relu(inputs + maps)
