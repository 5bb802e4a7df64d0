"""A real prediction with its uncertainty."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

COVERED = 0.95


class Mixture(NamedTuple):
    """Equally likely Gaussians for each input."""

    means: jax.Array  # [components, n, outputs]
    deviations: jax.Array  # likewise

    @property
    def mean(self) -> jax.Array:
        """[n, outputs]"""
        return self.means.mean(axis=0)

    def log_density(self, targets: jax.Array) -> jax.Array:
        """[n, outputs] -> [n]"""
        each = norm.logpdf(targets, self.means, self.deviations).sum(axis=-1)
        return jax.nn.logsumexp(each, axis=0) - math.log(len(each))

    def covers(self, targets: jax.Array) -> jax.Array:
        """bool [n, outputs]: whether each lies in its `interval`."""
        return jnp.abs(self._below(targets) - 0.5) <= COVERED / 2

    def interval(self) -> jax.Array:
        """[2, n, outputs]: the ends of the central interval that has the probability `COVERED`."""

        def quantile(share: jax.Array) -> jax.Array:
            def bisect(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
                middle = (ends[0] + ends[1]) / 2
                is_low = self._below(middle) < share
                return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

            each = norm.ppf(share, self.means, self.deviations)
            return jax.lax.fori_loop(0, 30, bisect, (each.min(axis=0), each.max(axis=0)))[0]

        return jax.vmap(quantile)(0.5 + jnp.array([-COVERED, COVERED]) / 2)

    def _below(self, targets: jax.Array) -> jax.Array:
        return norm.cdf(targets, self.means, self.deviations).mean(axis=0)
