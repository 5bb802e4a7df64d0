"""DeepEMD's head (Zhang et al., 2020): images are sets of local features, compared by optimal transport."""

import dataclasses
import functools
from typing import Any

import einops
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from fewshot_jax.heads.base import Head
from fewshot_jax.heads.prototypes import class_means, unit
from fewshot_jax.task import Examples

_LEAST_MASS = 1e-3
_CENTRING = 0.15  # Each iteration aims for this share of the duality gap.


@dataclasses.dataclass(frozen=True)
class EarthMover(Head):
    """The logit is the similarity under the best flow between a query's positions and a class's mean map's.

    An inner loop on `head` refines those maps, as the paper does for several shots.
    """

    name = "emd"
    positive = ("scale", "iterations")
    spatial = True
    scale: float = 12.5
    iterations: int = 12

    def start(self, params: Any, support: Examples, key: jax.Array) -> Any:
        return {"offset": jnp.zeros((*support.inputs.shape[1:], support.ways or 1), support.inputs.dtype)}

    def fit(self, weights: Any, support: Examples) -> jax.Array:
        return class_means(support) + jnp.moveaxis(weights["offset"], -1, 0)

    def apply(self, fitted: jax.Array, features: jax.Array) -> jax.Array:
        queries, classes = (einops.rearrange(maps, "n h w d -> n (h w) d") for maps in (features, fitted))
        directions = (unit(nodes - nodes.mean(axis=-1, keepdims=True)) for nodes in (queries, classes))
        similarity = jnp.einsum("qid,cjd->qcij", *directions)
        supply, demand = _masses(queries, classes), _masses(classes, queries).swapaxes(0, 1)
        cost = jax.vmap(jax.vmap(functools.partial(transport_cost, iterations=self.iterations)))
        return self.scale * (1 - cost(1 - similarity, supply, demand))


def _masses(own: jax.Array, others: jax.Array) -> jax.Array:
    """[own, others, nodes]: a node weighs more the more it resembles the other image as a whole."""
    masses = jax.nn.relu(jnp.einsum("aid,bd->abi", own, others.mean(axis=1))) + _LEAST_MASS
    return masses / masses.sum(axis=-1, keepdims=True)


def transport_cost(costs: jax.Array, supply: jax.Array, demand: jax.Array, iterations: int) -> jax.Array:
    """The least total of flow times `costs` [n, m] that meets both margins, each of which sums to 1.

    Its derivatives are the optimal flow and prices, so none passes through the solver.
    """
    flow, row_prices, column_prices = _solve(*stop_gradient((costs, supply, demand)), iterations)
    unmet = row_prices @ (supply - flow.sum(axis=1)) + column_prices @ (demand - flow.sum(axis=0))
    return (flow * costs).sum() + unmet


def _solve(costs: jax.Array, supply: jax.Array, demand: jax.Array, iterations: int) -> Any:
    """The flow and prices, by a primal-dual interior point method. Sinkhorn's would blur the flow."""
    identity, precision = jnp.eye(len(demand), dtype=costs.dtype), jnp.finfo(costs.dtype).eps

    def reach(values: jax.Array, changes: jax.Array) -> jax.Array:
        return 1 / jnp.maximum((-changes / values).max() / 0.98, 1)

    def newton_step(_: Any, carry: Any) -> Any:
        flow, slack, row_prices, column_prices = carry
        target = jnp.maximum(_CENTRING * (flow * slack).mean(), precision**0.8 / flow.size)
        aim, ease = target / slack, flow / slack
        row_gap, column_gap = supply - aim.sum(axis=1), demand - aim.sum(axis=0)
        # Eliminating the rows leaves a graph's Laplacian, which is built here without cancellation.
        row_ease = ease.sum(axis=1)
        links = (ease.T / row_ease) @ ease * (1 - identity)
        system = identity * (links.sum(axis=1) * (1 + 100 * precision) + precision) - links
        gap = column_gap - (row_gap / row_ease) @ ease
        columns = jax.scipy.linalg.solve(system + 1 / len(demand), gap, assume_a="pos")
        rows = (row_gap - ease @ columns) / row_ease
        rise = rows[:, None] + columns
        change = aim - flow + ease * rise
        primal, dual = reach(flow, change), reach(slack, -rise)
        prices = (row_prices + dual * rows, column_prices + dual * columns)
        after = (flow + primal * change, slack - dual * rise, *prices)
        # Close to the optimum the system can turn singular, and then the last iterate stands.
        return jax.tree.map(lambda new, old: jnp.where(jnp.isfinite(rise).all(), new, old), after, carry)

    row_prices = costs.min(axis=1) - 0.3
    start = (jnp.full_like(costs, 1 / costs.size), costs - row_prices[:, None], row_prices, 0 * demand)
    flow, _, row_prices, column_prices = jax.lax.fori_loop(0, iterations, newton_step, start)
    return flow, row_prices, column_prices
