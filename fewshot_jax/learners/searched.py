"""NFTS (Eustratiadis et al., 2024): evolution finds which layers to fine-tune and which to give adapters."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from fewshot_jax import inner
from fewshot_jax.errors import UserError
from fewshot_jax.inner.adapters import adapter_of, add_to_adapter
from fewshot_jax.learner import Fitness, Report, Variables
from fewshot_jax.learners.adaptation import META, Adapted
from fewshot_jax.learners.composed import Composed
from fewshot_jax.nets.weights import Weights, overlay, select
from fewshot_jax.task import Examples, Task, score

SUPERNET, MASKS = "supernet", "masks"
_KEPT_MASKS = 3
_PARENTS = 8
_FLIPS = 0.05


@dataclasses.dataclass(frozen=True)
class Gated(inner.Update):
    """Adadelta on whole tensors and on their adapters. Its parameters are each tensor's two switches."""

    rate: float

    @property
    def _parts(self) -> tuple[inner.Update, inner.Update]:
        return inner.Optimizer(optax.adadelta, self.rate), inner.ResidualAdapters(self.rate)

    def start(self, params: Any, weights: Weights) -> Any:
        return [part.start({}, weights) for part in self._parts]

    def __call__(self, params: Any, state: Any, weights: Weights, gradient: Weights, step: inner.Step) -> Any:
        def combine(on: jax.Array, weight: jax.Array, tuned: jax.Array, adapted: jax.Array) -> jax.Array:
            return weight + on[0] * (tuned - weight) + on[1] * (adapted - weight)

        results = (
            part({}, own, weights, gradient, step) for part, own in zip(self._parts, state, strict=True)
        )
        moved, states = zip(*results, strict=True)
        return jax.tree.map(combine, params, weights, *moved), list(states)


@dataclasses.dataclass(frozen=True)
class Searched(Composed):
    """A mask has two bits for each layer that adapts: use and fine-tune a copy, and add an adapter.

    Training learns the copies and adapters under random masks. Validation evolves masks and keeps three,
    and each task takes the one that fits its support set best. With no steps it is the plain backbone.

    Attributes:
        search_tasks: The validation tasks on which each mask is scored.
    """

    population: int = 64
    generations: int = 15
    search_tasks: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.population <= _PARENTS or self.generations < 1 or self.search_tasks < 2:
            raise UserError(f"The search needs a population above {_PARENTS}, a generation and two tasks.")

    def init(self, key: jax.Array, task: Task) -> Variables:
        variables = super().init(key, task)
        zeros = flatten_dict(optax.tree.zeros_like(select(variables["params"], self.adapts)))
        adapters = {path: adapter_of(leaf) for path, leaf in zeros.items() if adapter_of(leaf).size}
        variables["params"] |= {
            SUPERNET: {"copies": unflatten_dict(zeros), "adapters": unflatten_dict(adapters)}
        }
        # Until there has been a search: only adapters, only copies, and both.
        bits = jnp.array([[0.0, 1], [1, 0], [1, 1]])
        return variables | {MASKS: jnp.repeat(bits[:, None], len(_layers(zeros)), axis=1)}

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        key, mask_key = jax.random.split(key)
        mask = jax.random.bernoulli(mask_key, 0.5, variables[MASKS].shape[1:])
        return super().loss(self._under(variables, mask), task, key)

    def choose(self, variables: Variables, fitness: Fitness) -> Variables:
        like, tester = np.asarray(variables[MASKS]), self.for_testing()

        def accuracies(masks: np.ndarray) -> np.ndarray:
            candidates = [variables | {MASKS: mask.reshape(1, -1, 2).astype(like.dtype)} for mask in masks]
            return fitness(tester, candidates, self.search_tasks)

        *_, ranked = evolve(accuracies, like[0].size, self.population, self.generations)
        return variables | {MASKS: _far_apart(ranked).reshape(like.shape).astype(like.dtype)}

    def _adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        if not self.steps:
            return super()._adapt(variables, support, key)

        def attempt(mask: jax.Array) -> tuple[Adapted, jax.Array]:
            adapted = Composed._adapt(self, self._under(variables, mask), support, key)
            return adapted, score(self.predict(adapted, support.inputs, support.mask), support)["loss"]

        attempts, losses = jax.lax.map(attempt, variables[MASKS])
        return jax.tree.map(lambda leaf: leaf[losses.argmin()], attempts)

    def _under(self, variables: Variables, mask: jax.Array) -> Variables:
        """The variables of the plain learner that `mask` [layers, 2] describes."""
        params = variables["params"]
        copies, adapters = (flatten_dict(params[SUPERNET].get(kind, {})) for kind in ("copies", "adapters"))
        originals, switches, changed = flatten_dict(params), {}, {}
        for path, copy in copies.items():
            owners = [index for index, layer in enumerate(_layers(copies)) if path[: len(layer)] == layer]
            on = switches[path] = mask[owners[-1]] if owners else jnp.zeros(2, mask.dtype)
            changed[path] = jax.lax.stop_gradient(originals[path]) + on[0] * copy
            if path in adapters:
                changed[path] = add_to_adapter(changed[path], on[1] * adapters[path])
        params = overlay(unflatten_dict(changed), params) | {META: {"update": unflatten_dict(switches)}}
        return variables | {"params": params}

    def _trained(self, params: Weights) -> Weights:
        return params  # `_under` has fixed the originals, and the rest must pass gradients on.


def _layers(flat: dict[tuple[str, ...], Any]) -> list[tuple[str, ...]]:
    """A layer is a kernel with all that is beside or below it."""
    return sorted(path[:-1] for path in flat if path[-1] == "kernel")


def evolve(fitness: Callable[[np.ndarray], np.ndarray], bits: int, population: int, generations: int) -> Any:
    """Yields each generation, bool [population, bits], fittest first. The parents live on."""
    random = np.random.default_rng(0)
    masks = random.random((population, bits)) < 0.5
    for _ in range(generations):
        masks = masks[np.argsort(-fitness(masks), kind="stable")]
        yield masks
        mothers, fathers = masks[random.integers(_PARENTS, size=(2, population - _PARENTS))]
        crossed = np.where(random.random(mothers.shape) < 0.5, mothers, fathers)
        masks = np.concatenate([masks[:_PARENTS], crossed ^ (random.random(crossed.shape) < _FLIPS)])


def _far_apart(ranked: np.ndarray) -> np.ndarray:
    """The fittest mask, and those among the parents that differ most from the ones already taken."""
    parents, taken = ranked[:_PARENTS], ranked[:1]
    while len(taken) < _KEPT_MASKS:
        nearest = (parents[:, None] != taken).sum(axis=-1).min(axis=1)
        taken = np.concatenate([taken, parents[None, nearest.argmax()]])
    return taken
