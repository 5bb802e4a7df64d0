"""ResNet-12 (Oreshkin et al., 2018; widths of Lee et al., 2019), without DropBlock, to train from scratch."""

import flax.linen as nn
import jax

from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.norm import Norm, channel_moments
from fewshot_jax.nets.ops.convolution import convolve, max_pool

_WIDENING = (1, 2.5, 5, 10)
_SLOPE = 0.1


class Layer(nn.Module):
    filters: int
    size: int

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        shape = (self.size, self.size, inputs.shape[-1], self.filters)
        maps = convolve(inputs, self.param("kernel", nn.initializers.he_normal(), shape))
        norm = Norm(self.filters, name="norm")
        return norm(channel_moments(maps, mask) if norm.measures else None)(maps)


class Block(nn.Module):
    filters: int

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        maps = Layer(self.filters, 3, name="layer1")(inputs, mask)
        for name in ("layer2", "layer3"):
            maps = Layer(self.filters, 3, name=name)(nn.leaky_relu(maps, _SLOPE), mask)
        maps = nn.leaky_relu(maps + Layer(self.filters, 1, name="shortcut")(inputs, mask), _SLOPE)
        return max_pool(maps)


class Blocks(nn.Module):
    numbers: tuple[int, ...]
    filters: int

    @nn.compact
    def __call__(self, maps: jax.Array, mask: jax.Array | None) -> jax.Array:
        for number in self.numbers:
            maps = Block(round(self.filters * _WIDENING[number - 1]), name=f"block{number}")(maps, mask)
        return maps.mean(axis=(1, 2)) if len(_WIDENING) in self.numbers else maps


def resnet12(filters: int = 64) -> Backbone:
    """The components `early` (blocks 1-3) and `penult` (block 4). `filters` is the first block's width."""
    return Backbone.of(early=Blocks((1, 2, 3), filters), penult=Blocks((4,), filters))
