"""A head whose features, kernel and shrinkage are chosen by the examples, each left out in turn.

Every candidate is `ShrinkageLDA` in the feature space of a kernel, where leaving an example out has a closed
form. The candidates' logits are averaged, each weighted by the likelihood that it gave the left-out labels.
"""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.prototypes import unit
from fewshot_jax.targets import ABSENT_LOGIT
from fewshot_jax.task import Examples

# Each kernel's share of the second view, and whether it is Gaussian or else linear.
KERNELS = tuple(itertools.product((0.0, 0.5, 1.0), (False, True)))
WHITENINGS = (10.0, 100.0, 3000.0)
MISLABELLED = 0.05  # The share of support labels that may be wrong without deciding anything.

_GAPS = (3.0, 5.0, 8.0, 14.0)  # Of the own class's logit over the others, for the likelihood.
_ENOUGH_COLUMNS = 8  # A direction that fewer columns decide says little.
_MOST_LANDMARKS, _MOST_JUDGED = 1024, 2048
_NEGLIGIBLE = 1e-30  # A variance that would underflow, as that of a network's dead unit does.
_JITTER, _TINY = 1e-5, 1e-12


class View(NamedTuple):
    """Centres features, and scales them to a mean squared length of 1 over the examples."""

    centre: jax.Array  # [d]
    factor: jax.Array  # [d]

    @classmethod
    def of(cls, features: jax.Array, kept: jax.Array, by_column: bool) -> View:
        centre, kept = features.mean(axis=0, where=kept[:, None]), kept[:, None]
        variances = jnp.square(features - centre).mean(axis=0, where=kept)
        varies = jnp.any((features != features[kept.argmax()]) & kept, axis=0) & (variances > _NEGLIGIBLE)
        total = variances * varies.sum() if by_column else variances.sum()
        return cls(centre, jnp.where(varies | (not by_column and varies.any()), jax.lax.rsqrt(total), 0))

    def __call__(self, features: jax.Array) -> jax.Array:
        return (features - self.centre) * self.factor


class Selection(NamedTuple):
    by_direction: jax.Array  # bool []
    views: tuple[View, View]
    landmarks: tuple[jax.Array, jax.Array]  # [landmarks, d] in each view
    coefficients: jax.Array  # [kernels, landmarks, ways]
    bias: jax.Array  # [ways]
    weights: jax.Array  # [kernels, whitenings], which sum to 1


@dataclasses.dataclass(frozen=True)
class Selected(Head):
    """Weighs two views of the features, a linear and a Gaussian kernel, and three shrinkages.

    The first view is a feature's direction. The second is that of the `second_view` last values, which a
    network gives besides. Without any, it is the features with each column standardised. Where a few columns
    dwarf the rest, as in measurements, the first is the features themselves.

    Attributes:
        handicap: The nats of evidence that the second view needs to draw level with the first.
    """

    name = "auto"
    fit_cost = 5
    second_view: int = 0
    handicap: float = 2.0

    def fit(self, weights: Any, support: Examples) -> Selection:
        support = jax.tree.map(jnp.asarray, support)
        features = jax.lax.stop_gradient(support.inputs)
        sizes = unit(jnp.square(features).mean(axis=0, where=support.kept[:, None]))
        by_direction = jnp.square(sizes.sum()) >= _ENOUGH_COLUMNS
        first, second = self._parts(features, by_direction)
        views = View.of(first, support.kept, False), View.of(second, support.kept, not self.second_view)
        points = tuple(
            jnp.where(support.kept[:, None], view(part), 0)
            for view, part in zip(views, (first, second), strict=True)
        )
        # With many examples, a sample stands for them in the kernels (Nyström's method) and in the judging.
        shuffled = jnp.asarray(np.random.default_rng(0).permutation(len(first)))
        order = shuffled[jnp.argsort(~support.kept[shuffled], stable=True)]
        chosen, judged = order[:_MOST_LANDMARKS], order[:: -(-len(order) // _MOST_JUDGED)]
        landmarks = points[0][chosen], points[1][chosen]
        pairs = _Pairs.of(points, landmarks)

        def candidates(kernel: jax.Array) -> tuple[jax.Array, ...]:
            gram = pairs.kernel(*kernel) * support.kept[chosen]
            own = gram[chosen] * support.kept[chosen, None]
            jitter = _JITTER * support.kept[chosen].sum() * jnp.eye(len(chosen), dtype=own.dtype)
            root = jnp.linalg.cholesky(own + jitter)
            space = Eigenspace.of(support.with_inputs(solve_triangular(root, gram.T, lower=True).T), judged)
            slopes, biases, evidence = jax.vmap(space.candidate)(jnp.array(WHITENINGS, own.dtype))
            shares = jax.nn.softmax(evidence)
            slope = space.axes @ jnp.tensordot(shares, slopes, 1).T
            coefficients = solve_triangular(root, slope, trans=1, lower=True)
            return coefficients, shares @ biases - space.centre @ slope, evidence

        kernels = jnp.array(KERNELS, first.dtype)
        coefficients, biases, evidence = jax.lax.map(candidates, kernels)
        prior = kernels[:, :1] * self.handicap * (by_direction | bool(self.second_view))
        weights = jax.nn.softmax(evidence - prior, axis=None)
        shares = weights.sum(axis=1)
        return Selection(
            by_direction, views, landmarks, coefficients * shares[:, None, None], shares @ biases, weights
        )

    def apply(self, fitted: Selection, features: jax.Array) -> jax.Array:
        parts = self._parts(features, fitted.by_direction)
        points = tuple(view(part) for view, part in zip(fitted.views, parts, strict=True))
        pairs = _Pairs.of(points, fitted.landmarks)
        terms = (pairs.kernel(*kernel) @ fitted.coefficients[at] for at, kernel in enumerate(KERNELS))
        return sum(terms, fitted.bias)

    def first_view(self, features: jax.Array) -> jax.Array:
        return features[:, : -self.second_view or None]

    def _parts(self, features: jax.Array, by_direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.second_view:
            return unit(self.first_view(features)), unit(features[:, -self.second_view :])
        return jnp.where(by_direction, unit(features), features), features


class _Pairs(NamedTuple):
    """In each view, the products [n, landmarks] of points with landmarks, and their mean squared lengths."""

    products: list[jax.Array]
    squares: list[jax.Array]

    @classmethod
    def of(cls, points: tuple[jax.Array, ...], landmarks: tuple[jax.Array, ...]) -> _Pairs:
        both = list(zip(points, landmarks, strict=True))
        squares = [((a * a).sum(axis=1, keepdims=True) + (b * b).sum(axis=1)) / 2 for a, b in both]
        return cls([a @ b.T for a, b in both], squares)

    def kernel(self, share: Any, is_gaussian: Any) -> jax.Array:
        product, square = ((1 - share) * first + share * second for first, second in self)
        return jnp.where(is_gaussian > 0, jnp.exp(product - square), product)


class Eigenspace(NamedTuple):
    """A support set along the axes of its scatter matrix, where any whitening is a scaling of each axis."""

    centre: jax.Array  # [d]
    axes: jax.Array  # [d, axes]
    scatter: jax.Array  # [axes]
    means: jax.Array  # [ways, axes]
    counts: jax.Array  # [ways]
    sample: Examples  # Those that are left out in turn, as [m, axes].

    @classmethod
    def of(cls, support: Examples, rows: jax.Array) -> Eigenspace:
        centre = support.inputs.mean(axis=0, where=support.kept[:, None])
        points = jnp.where(support.kept[:, None], support.inputs - centre, 0)
        scatter, axes = jnp.linalg.eigh(points.T @ points)
        counts, totals = (
            jax.ops.segment_sum(each, support.targets, support.ways)
            for each in (support.kept.astype(points.dtype), points)
        )
        sample = Examples(points[rows] @ axes, support.targets[rows], support.kept[rows], support.ways)
        return cls(centre, axes, scatter.clip(0), totals @ axes / counts.clip(1)[:, None], counts, sample)

    def candidate(self, whitening: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The slopes [ways, axes] and biases that give examples a lead of 1, and the log of its evidence."""
        slopes, biases, left_out = self.discriminant(whitening)
        own, present = self.sample.membership, self.counts > 0
        logits = self.sample.inputs @ slopes.T + biases
        leads = logits.sum(axis=1, where=own) - logits.mean(axis=1, where=present & ~own)
        scale = 1 / jnp.maximum(leads.mean(where=self.sample.kept), _TINY**0.5)
        left_out = jnp.where(
            present, jnp.array(_GAPS, scale.dtype)[:, None, None] * scale * left_out, ABSENT_LOGIT
        )
        likelihoods = log_likelihood(left_out, own, (own & (self.counts > 1)).any(axis=1), present.sum())
        return scale * slopes, scale * biases, jax.nn.logsumexp(likelihoods)

    def discriminant(self, whitening: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The slopes, the biases, and the logits [m, ways] that each of the sample gets when it is left out.

        Leaving one out moves the centre and its class's mean, and takes a term of rank one from the scatter
        (Sherman and Morrison's formula). The ridge and the noise of the means stay those of all the examples.
        """
        inverse = 1 / (self.scatter + jnp.maximum(self.scatter.sum() / whitening, _TINY))
        slopes, count = self.means * inverse, self.counts.sum()
        lengths = (slopes * self.means).sum(axis=1)
        freedom = (count - (self.counts > 0).sum()).clip(1)
        noise = (self.scatter @ inverse - self.counts @ lengths).clip(0) / freedom

        points, own = self.sample.inputs, self.sample.membership
        products, leverage = points @ slopes.T, jnp.square(points) @ inverse[:, None]
        remaining, growth = (self.counts - own).clip(1), count / (count - 1)
        # From the new centre, a class's mean is `a * mean + b * point`.
        a, b = self.counts / remaining, 1 / (count - 1) - own / remaining
        along = a * products + b * leverage
        squares = a * a * lengths + 2 * a * b * products + b * b * leverage
        gain = growth / (1 - growth * leverage).clip(_TINY**0.5)
        left_out = gain * along * (1 - along / 2) + (noise / remaining - squares) / 2
        return slopes, (noise / self.counts.clip(1) - lengths) / 2, left_out


def log_likelihood(logits: jax.Array, own: jax.Array, judged: jax.Array, ways: jax.Array | int) -> jax.Array:
    """Of the `judged` examples' labels, of which a few may be wrong. [..., n, ways] -> [...]"""
    chances = jax.nn.softmax(logits).sum(axis=-1, where=own)
    return jnp.log((1 - MISLABELLED) * chances + MISLABELLED / ways).sum(axis=-1, where=judged)
