"""Ways to adapt a backbone that is already trained.

They take their steps only in testing. Training them, with `steps=0`, trains the backbone under their head.
"""

import dataclasses
from collections.abc import Callable

import jax

from fewshot_jax import heads, inner
from fewshot_jax.data.images.augment import Augmentation
from fewshot_jax.learners.composed import Composed
from fewshot_jax.methods.options import BODY, Stepping, stepping
from fewshot_jax.task import Examples

_COSINE_SCALE = 10.0
_HIDDEN_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class AugmentedCopy(inner.View):
    """The head is fitted to the support set, and scored on a shifted and recoloured copy.

    Of other inputs than pictures, the copy lacks a tenth of the tokens, frames or features.
    """

    needs_inputs = True

    def __call__(self, support: Examples, key: jax.Array) -> tuple[Examples, Examples]:
        if support.inputs.ndim != 4:
            shape = support.inputs.shape[:2] + (1,) * (support.inputs.ndim - 2)
            hidden = jax.random.bernoulli(key, _HIDDEN_SHARE, shape)
            return support, support.with_inputs(support.inputs * ~hidden)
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


@stepping(steps=0, test_steps=25, rate=5e-5)
def finetune(given: Stepping) -> Composed:
    """Plain fine-tuning with Adam, from a head made of the class means (Dhillon et al., 2020)."""
    return given.compose(heads.FromDirections(_COSINE_SCALE), inner.adam(given.rate), inner.first_order)


@stepping(adapts=BODY, steps=0, test_steps=50, rate=1e-4)
def pmf(given: Stepping) -> Composed:
    """P>M>F (Hu et al., 2022): a cosine ProtoNet, fine-tuned to classify an augmented support set."""
    return given.compose(
        heads.Cosine(_COSINE_SCALE), inner.adam(given.rate), inner.first_order, view=AugmentedCopy()
    )


@stepping(adapts=("*/kernel", "head"), steps=0, test_steps=40, rate=0.05)
def tsa(given: Stepping) -> Composed:
    """Task-specific adapters (Li et al., 2022) beside the layers, and a linear map on the features."""
    return given.compose(heads.Aligned(_COSINE_SCALE), inner.ResidualAdapters(given.rate), inner.first_order)


@stepping(adapts=("*/scale", "*/shift", "head"), steps=0, test_steps=400, rate=0.0035)
def fit(given: Stepping) -> Composed:
    """FiT in its LDA form (Shysheya et al., 2023): FiLM, trained on episodes drawn from the support set.

    The FiLM layers are the normalisations' own scales and shifts.
    """
    return given.compose(heads.LearnedLDA(), inner.adam(given.rate), inner.first_order, view=Halves())


METHODS: dict[str, Callable[..., Composed]] = {
    "finetune": finetune,
    "pmf": pmf,
    "tsa": tsa,
    "fit": fit,
}
