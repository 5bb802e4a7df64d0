"""Methods that meta-learn how to step, besides where to start."""

from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.learners.composed import Composed
from fewshot_jax.methods.options import Stepping, stepping
from fewshot_jax.methods.paper import maml_with

# Li et al., 2017: a rate for every weight.
meta_sgd = maml_with(inner.LearnedRates, steps=1)
# von Oswald et al., 2021: a mask of the weights that adapt.
sparse_maml = maml_with(inner.Sparse, first_order=True)
# Park & Oliva, 2019: matrices that mix each tensor's gradient.
meta_curvature = maml_with(inner.Curvature)
# After Gao et al., 2022: mirror descent under a learned quadratic potential. The paper's objective is a
# bound on the regret, whose form could not be established, so the queries' loss stands in for it.
meta_md = maml_with(inner.Mirror)


@stepping()
def meta_lstm(given: Stepping, *, gated: bool = True, layers: int = 1, units: int = 20) -> Composed:
    """An LSTM computes each step (Ravi & Larochelle, 2017). As there, gradients count as constants."""
    return given.compose(heads.Linear(), inner.LSTM(given.rate, gated, layers, units), inner.first_order)


@stepping()
def camel(given: Stepping, *, radius: float = 0.5) -> Composed:
    """CAMEL (Stühmer et al., 2021): steps stay within a learned distance of the start.

    Only that rule is known. One Euclidean ball for all weights, and backpropagation, are choices made here.
    """
    return given.compose(heads.Linear(), inner.Bounded(inner.SGD(given.rate), radius))


@stepping(fixed=("test_steps",))
def maml_plus_plus(given: Stepping, *, every_step_for: int = 5000, first_order_for: int = 25_000) -> Composed:
    """MAML++ (Antoniou et al., 2019): rates and normalisation of each step's own, and a gentle start.

    Each step measures its own statistics, unless they are `running`. The config adds the cosine decay.
    """
    steps = max(given.steps, 1)
    update = inner.PerStepNorms(inner.LearnedRates(given.rate, "tensor", steps), steps)
    return given.compose(heads.Linear(), update, inner.Annealed(every_step_for, first_order_for))


METHODS: dict[str, Callable[..., Composed]] = {
    "meta_sgd": meta_sgd,
    "sparse_maml": sparse_maml,
    "meta_curvature": meta_curvature,
    "meta_md": meta_md,
    "meta_lstm": meta_lstm,
    "camel": camel,
    "maml_plus_plus": maml_plus_plus,
}
