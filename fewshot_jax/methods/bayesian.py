"""Methods that infer a distribution for each task."""

from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.methods.composed import Composed
from fewshot_jax.methods.hierarchical import Hierarchical
from fewshot_jax.nets import Backbone

_NO_BACKBONE = Backbone((), normalises=False)  # These heads have networks of their own.


def meta_qda(
    backbone: Backbone, norm: str = "running", *, fixed_body: bool = True, balanced: bool = True
) -> Composed:
    """MetaQDA (Zhang et al., 2021): a learned prior over each class's mean and covariance."""
    return Composed(backbone, heads.BayesianQDA(True, balanced), norm=norm, fixed_body=fixed_body)


def dkt(backbone: Backbone, norm: str = "support", *, noise: float = 0.1) -> Composed:
    """Deep kernel transfer (Patacchiola et al., 2020): a Gaussian process on the features."""
    return Composed(backbone, heads.GaussianProcess(noise=noise, learned=True), norm=norm)


def meta_niw(
    backbone: Backbone,
    norm: str = "support",
    *,
    adapts: tuple[str, ...] = ("early", "penult"),
    test_steps: int = 3,
    rate: float = 0.1,
    variance: float = 1e-5,
    chain: int = 5,
    burn_in: int = 2,
    chain_rate: float = 1e-5,
    least_variance: float = 1e-3,
    samples: int = 3,
) -> Composed:
    """Meta-NIW (Kim & Hospedales, 2024). The steps' `rate` is in units of the prior's deviation."""
    return Hierarchical(
        backbone,
        heads.Prototypes(),
        adapts,
        inner.InnerLoop(chain, inner.adam(rate), inner.first_order),
        norm=norm,
        test_steps=test_steps,
        variance=variance,
        burn_in=burn_in,
        chain_rate=chain_rate,
        least_variance=least_variance,
        samples=samples,
    )


def pacoh(
    backbone: Backbone, norm: str = "support", *, particles: int = 10, width: int = 32, tasks: int = 10_000
) -> Composed:
    """PACOH over Gaussian processes (Rothfuss et al., 2021)."""
    return Composed(_NO_BACKBONE, heads.PriorParticles(particles, width, tasks), norm=norm)


def _neural_process(latent: bool, attentive: bool) -> Callable[..., Composed]:
    def method(backbone: Backbone, norm: str = "support", *, width: int = 128) -> Composed:
        return Composed(_NO_BACKBONE, heads.NeuralProcess(latent, attentive, width), norm=norm)

    return method


METHODS: dict[str, Callable[..., Composed]] = {
    "meta_qda": meta_qda,
    "dkt": dkt,
    "meta_niw": meta_niw,
    "pacoh": pacoh,
    "cnp": _neural_process(latent=False, attentive=False),
    "np": _neural_process(latent=True, attentive=False),
    "anp": _neural_process(latent=True, attentive=True),
}
