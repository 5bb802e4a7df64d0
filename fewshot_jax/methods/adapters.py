"""Ways to adapt a backbone that is already trained.

They take their steps only in testing. Training them, with `steps=0`, trains the backbone under their head.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fewshot_jax import heads, inner
from fewshot_jax.data.augment import Augmentation
from fewshot_jax.methods.composed import Composed
from fewshot_jax.nets import Backbone
from fewshot_jax.task import Examples
from fewshot_jax.weights import Weights

_COSINE_SCALE = 10.0


@dataclasses.dataclass(frozen=True)
class AugmentedCopy(inner.View):
    """The head is fitted to the support set, and scored on a shifted and recoloured copy."""

    needs_images = True

    def __call__(self, support: Examples, key: jax.Array) -> tuple[Examples, Examples]:
        return support, support.with_inputs(Augmentation(crop=True, colour=True).images(support.inputs, key))


@dataclasses.dataclass(frozen=True)
class Halves(inner.View):
    """The head is fitted to a random half of each class, and scored on the rest. A lone example does both."""

    def __call__(self, support: Examples, key: jax.Array) -> tuple[Examples, Examples]:
        draws = jax.random.uniform(key, support.targets.shape)
        classmates = (support.targets[:, None] == support.targets) & support.kept
        rank, size = (classmates & (draws < draws[:, None])).sum(axis=1), classmates.sum(axis=1)
        shown = 2 * rank < size
        masks = (support.kept & shown, support.kept & (~shown | (size == 1)))
        return dataclasses.replace(support, mask=masks[0]), dataclasses.replace(support, mask=masks[1])


@dataclasses.dataclass(frozen=True)
class ResidualAdapters(inner.Update):
    """Adadelta on a linear map beside each 3x3 convolution and each square dense layer, and on the head.

    A 1x1 convolution beside a 3x3 one is a change to its centre tap, so the adapters are kept in the
    kernels and cost no time. The head's rate is twice theirs.
    """

    rate: float

    def start(self, params: Any, weights: Weights) -> optax.OptState:
        return optax.adadelta(self.rate).init(jax.tree.map(_adapter, weights))

    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: inner.Step
    ) -> tuple[Weights, Any]:
        slopes, adapters = jax.tree.map(_adapter, gradient), jax.tree.map(_adapter, weights)
        changes: Any
        changes, state = optax.adadelta(self.rate).update(slopes, state, adapters)
        changes = {part: optax.tree.scale(2 if part == "head" else 1, each) for part, each in changes.items()}
        return jax.tree.map(_add_to_adapter, weights, changes), state


def _adapter(kernel: jax.Array) -> jax.Array:
    """The part of a kernel that adapts, which may be empty."""
    if kernel.ndim == 4 and kernel.shape[:2] == (3, 3):
        return kernel[1, 1]
    return kernel if kernel.shape == (len(kernel),) * 2 else kernel[:0]


def _add_to_adapter(kernel: jax.Array, change: jax.Array) -> jax.Array:
    if not change.size:
        return kernel
    return kernel + change if kernel.ndim == 2 else jnp.asarray(kernel).at[1, 1].add(change)


def finetune(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = ("*",),
    steps: int = 0,
    test_steps: int | None = 25,
    rate: float = 5e-5,
) -> Composed:
    """Plain fine-tuning with Adam, from a head made of the class means (Dhillon et al., 2020)."""
    loop = inner.InnerLoop(steps, inner.adam(rate), inner.first_order)
    return Composed(
        backbone, heads.FromDirections(_COSINE_SCALE), adapts, loop, norm=norm, test_steps=test_steps
    )


def pmf(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = ("early", "penult"),
    steps: int = 0,
    test_steps: int | None = 50,
    rate: float = 1e-4,
) -> Composed:
    """P>M>F (Hu et al., 2022): a cosine ProtoNet, fine-tuned to classify an augmented support set."""
    loop, head = inner.InnerLoop(steps, inner.adam(rate), inner.first_order), heads.Cosine(_COSINE_SCALE)
    return Composed(backbone, head, adapts, loop, norm=norm, test_steps=test_steps, view=AugmentedCopy())


def tsa(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = ("*/kernel", "head"),
    steps: int = 0,
    test_steps: int | None = 40,
    rate: float = 0.05,
) -> Composed:
    """Task-specific adapters (Li et al., 2022) beside the layers, and a linear map on the features."""
    loop = inner.InnerLoop(steps, ResidualAdapters(rate), inner.first_order)
    return Composed(backbone, heads.Aligned(_COSINE_SCALE), adapts, loop, norm=norm, test_steps=test_steps)


def fit(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = ("*/scale", "*/shift", "head"),
    steps: int = 0,
    test_steps: int | None = 400,
    rate: float = 0.0035,
) -> Composed:
    """FiT in its LDA form (Shysheya et al., 2023): FiLM, trained on episodes drawn from the support set.

    The FiLM layers are the normalisations' own scales and shifts.
    """
    loop = inner.InnerLoop(steps, inner.adam(rate), inner.first_order)
    return Composed(
        backbone, heads.LearnedLDA(), adapts, loop, norm=norm, test_steps=test_steps, view=Halves()
    )


METHODS: dict[str, Callable[..., Composed]] = {"finetune": finetune, "pmf": pmf, "tsa": tsa, "fit": fit}
