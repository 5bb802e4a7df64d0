"""Methods whose backbone learns by whole classification. Their configs say how; these are their testers."""

import dataclasses
from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.learners.composed import Composed
from fewshot_jax.learners.modulation import Blend, Modulation
from fewshot_jax.learners.searched import Gated, Searched
from fewshot_jax.methods.options import BODY, Method, Stepping, stepping
from fewshot_jax.nets import Backbone

_COSINE_SCALE = 10.0


def _fitting(head: heads.Head) -> Method:
    @stepping(fixed=("adapts", "test_steps"), norm="running", adapts=("head",), steps=100)
    def method(given: Stepping) -> Composed:
        return given.compose(head, inner.momentum(given.rate), inner.first_order)

    return method


# Chen et al., 2019: each task trains a new head. S2M2 (Mangla et al., 2020) is tested as Baseline++ is.
baseline = _fitting(heads.Blank())
baseline_plus_plus = s2m2 = _fitting(heads.Directions(_COSINE_SCALE))


def simple_shot(backbone: Backbone, norm: str = "running") -> Composed:
    """SimpleShot (Wang et al., 2019), in its centred and normalised form."""
    return Composed(backbone, heads.CentredPrototypes(), norm=norm)


def rfs(backbone: Backbone, norm: str = "running", *, c: float = 1.0) -> Composed:
    """RFS (Tian et al., 2020): logistic regression on unit features."""
    return Composed(backbone, heads.Logistic(c), norm=norm)


def unravelling(backbone: Backbone, norm: str = "running", *, ridge: float = 10.0) -> Composed:
    """The ridge head with which Goldblum et al. (2020) test their penalties."""
    return Composed(backbone, heads.Ridge(ridge, scale=5.0), norm=norm)


def meta_baseline(backbone: Backbone, norm: str = "support", *, scale: float = _COSINE_SCALE) -> Composed:
    """Meta-Baseline (Chen et al., 2021): a pretrained backbone goes on as a cosine ProtoNet."""
    return Composed(backbone, heads.LearnedCosine(scale, learned=True), norm=norm)


def simple_cnaps(backbone: Backbone, norm: str = "running") -> Composed:
    """Simple CNAPS (Bateni et al., 2020): FiLM from the support set, on a fixed backbone."""
    return Composed(
        backbone, heads.Mahalanobis(), norm=norm, modulation=Modulation(backbone), fixed_body=True
    )


def cnaps(backbone: Backbone, norm: str = "running", *, width: int = 128) -> Composed:
    """CNAPS (Requeima et al., 2019): the same, under a head that networks generate."""
    return dataclasses.replace(simple_cnaps(backbone, norm), head=heads.Generated(width))


@stepping(fixed=("adapts", "steps"), adapts=("*/scale", "*/shift"), steps=0, test_steps=6, rate=0.005)
def flute(given: Stepping) -> Composed:
    """FLUTE (Triantafillou et al., 2021): each task tunes a blend of the training datasets' FiLM sets."""
    return given.compose(
        heads.Cosine(_COSINE_SCALE),
        inner.adam(given.rate),
        inner.first_order,
        modulation=Blend(given.backbone),
    )


@stepping(fixed=("adapts", "steps"), norm="running", adapts=BODY, steps=0, test_steps=40, rate=0.05)
def nfts(given: Stepping, *, population: int = 64, generations: int = 15, search_tasks: int = 20) -> Composed:
    """NFTS (Eustratiadis et al., 2024)."""
    return given.compose(
        heads.Cosine(_COSINE_SCALE),
        Gated(given.rate),
        inner.first_order,
        Searched,
        fixed_body=True,
        population=population,
        generations=generations,
        search_tasks=search_tasks,
    )


METHODS: dict[str, Callable[..., Composed]] = {
    "baseline": baseline,
    "baseline_plus_plus": baseline_plus_plus,
    "simple_shot": simple_shot,
    "rfs": rfs,
    "s2m2": s2m2,
    "unravelling": unravelling,
    "meta_baseline": meta_baseline,
    "cnaps": cnaps,
    "simple_cnaps": simple_cnaps,
    "flute": flute,
    "nfts": nfts,
}
