"""A multilayer perceptron, for inputs that are vectors."""

import flax.linen as nn
import jax

from fewshot_jax.nets.backbone import Backbone


class Layer(nn.Module):
    width: int

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        # Kinks spread over the inputs' range fit a curve sooner than kinks that all start at 0.
        dense = nn.Dense(
            self.width,
            kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
            bias_init=nn.initializers.normal(0.3),
        )
        return nn.relu(dense(inputs.reshape(len(inputs), -1)))


def mlp(width: int = 40) -> Backbone:
    """Two ReLU layers without normalisation, as the components `early` and `penult`."""
    return Backbone.of(early=Layer(width), penult=Layer(width))
