"""Multilayer perceptrons, for inputs that are vectors."""

from collections.abc import Callable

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


class Correction(nn.Module):
    """Reweights the features, and adds a hidden layer's output to them. It starts as the identity."""

    width: int
    is_last: bool

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        size = (features := inputs.reshape(len(inputs), -1)).shape[1]
        features *= self.param("scale", nn.initializers.ones, (size,))
        hidden = nn.relu(nn.Dense(self.width)(features))
        features += nn.Dense(size, kernel_init=nn.initializers.zeros)(hidden)
        # Standardised features then have a length of about 2, however many there are.
        return features * 2 / size**0.5 if self.is_last else features


class Perceptron(nn.Module):
    """Dense layers of these widths, for use inside other parts. The last is linear."""

    widths: tuple[int, ...]
    activation: Callable[[jax.Array], jax.Array] = nn.relu

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        for width in self.widths[:-1]:
            inputs = self.activation(nn.Dense(width, bias_init=nn.initializers.normal(0.3))(inputs))
        return nn.Dense(self.widths[-1])(inputs)


def mlp(width: int = 40) -> Backbone:
    """Two ReLU layers without normalisation, as the components `early` and `penult`."""
    return Backbone((("early", Layer(width)), ("penult", Layer(width))), normalises=False)


def residual_mlp(width: int = 32) -> Backbone:
    """[n, d] -> [n, d]: two residual blocks, so that training starts from the features as they are."""
    return Backbone(
        (("early", Correction(width, False)), ("penult", Correction(width, True))), normalises=False
    )
