"""Methods that infer a distribution for each task."""

import dataclasses
from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.learner import Learner
from fewshot_jax.learners import PACOH, NeuralProcess
from fewshot_jax.learners.composed import Composed
from fewshot_jax.learners.hierarchical import Hierarchical
from fewshot_jax.methods.options import BODY, Stepping, stepping
from fewshot_jax.nets import Backbone


def meta_qda(
    backbone: Backbone, norm: str = "running", *, fixed_body: bool = True, balanced: bool = True
) -> Composed:
    """MetaQDA (Zhang et al., 2021): a learned prior over each class's mean and covariance."""
    return Composed(backbone, heads.BayesianQDA(True, balanced), norm=norm, fixed_body=fixed_body)


def dkt(backbone: Backbone, norm: str = "support", *, noise: float = 0.1) -> Composed:
    """Deep kernel transfer (Patacchiola et al., 2020): a Gaussian process on the features."""
    return Composed(backbone, heads.GaussianProcess(noise=noise, learned=True), norm=norm)


@stepping(fixed=("steps",), adapts=BODY, test_steps=3, rate=0.1)
def meta_niw(
    given: Stepping,
    *,
    variance: float = 1e-5,
    chain: int = 5,
    burn_in: int = 2,
    chain_rate: float = 1e-5,
    least_variance: float = 1e-3,
    samples: int = 3,
) -> Composed:
    """Meta-NIW (Kim & Hospedales, 2024). The steps' `rate` is in units of the prior's deviation."""
    return dataclasses.replace(given, steps=chain).compose(
        heads.Prototypes(),
        inner.adam(given.rate),
        inner.first_order,
        Hierarchical,
        variance=variance,
        burn_in=burn_in,
        chain_rate=chain_rate,
        least_variance=least_variance,
        samples=samples,
    )


def pacoh(
    backbone: Backbone, norm: str = "support", *, particles: int = 10, width: int = 32, tasks: int = 10_000
) -> Learner:
    """PACOH over Gaussian processes (Rothfuss et al., 2021). It has networks of its own."""
    return PACOH(particles, width, tasks)


def _neural_process(latent: bool, attentive: bool) -> Callable[..., Learner]:
    def method(backbone: Backbone, norm: str = "support", *, width: int = 128) -> Learner:
        return NeuralProcess(latent, attentive, width)

    return method


METHODS: dict[str, Callable[..., Learner]] = {
    "meta_qda": meta_qda,
    "dkt": dkt,
    "meta_niw": meta_niw,
    "pacoh": pacoh,
    "cnp": _neural_process(latent=False, attentive=False),
    "np": _neural_process(latent=True, attentive=False),
    "anp": _neural_process(latent=True, attentive=True),
}
