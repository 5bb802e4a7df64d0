"""Methods that are a head on the backbone's features, with no inner loop unless one is asked for."""

from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.learners.composed import Composed
from fewshot_jax.methods.options import Stepping, stepping
from fewshot_jax.nets import Backbone


def matching_net(backbone: Backbone, norm: str = "support", *, scale: float = 10.0) -> Composed:
    """Matching networks (Vinyals et al., 2016)."""
    return Composed(backbone, heads.Matching(scale), norm=norm)


def relation_net(backbone: Backbone, norm: str = "support", *, hidden: int = 8) -> Composed:
    """RelationNet (Sung et al., 2018). It is meant for maps of several positions: see `conv4`'s `pools`."""
    return Composed(backbone, heads.Relation(hidden), norm=norm)


@stepping(fixed=("adapts", "steps"), adapts=("head",), steps=0, test_steps=0, rate=0.1)
def deep_emd(given: Stepping, *, scale: float = 12.5, iterations: int = 12) -> Composed:
    """DeepEMD (Zhang et al., 2020). Steps refine the classes' maps, which helps with several shots."""
    return given.compose(heads.EarthMover(scale, iterations), inner.momentum(given.rate), inner.first_order)


def dsn(backbone: Backbone, norm: str = "support", *, separation: float = 0.03) -> Composed:
    """Deep subspace networks (Simon et al., 2020). At one shot they are a ProtoNet, unless mirrored."""
    return Composed(backbone, heads.Subspaces(separation), norm=norm)


def feat(
    backbone: Backbone,
    norm: str = "support",
    *,
    temperature: float = 64.0,
    auxiliary: float = 1.0,
    dropout: float = 0.5,
) -> Composed:
    """FEAT (Ye et al., 2020)."""
    return Composed(backbone, heads.SetAdapted(temperature, auxiliary, dropout), norm=norm)


def r2d2(backbone: Backbone, norm: str = "support", *, ridge: float = 10.0, scale: float = 5.0) -> Composed:
    """R2D2 (Bertinetto et al., 2019). Training tunes the ridge and the scale."""
    return Composed(backbone, heads.Ridge(ridge, scale, learned=True), norm=norm)


def meta_opt_net(
    backbone: Backbone, norm: str = "support", *, c: float = 0.1, scale: float = 5.0
) -> Composed:
    """MetaOptNet (Lee et al., 2019). Training tunes the scale."""
    return Composed(backbone, heads.SVM(c, scale, learned=True), norm=norm)


def in_context(backbone: Backbone, norm: str = "support", *, size: int = 64, layers: int = 2) -> Composed:
    """A transformer that reads the support features and labels, and changes no weight."""
    return Composed(backbone, heads.InContext(size, layers), norm=norm)


METHODS: dict[str, Callable[..., Composed]] = {
    method.__name__: method
    for method in (matching_net, relation_net, deep_emd, dsn, feat, r2d2, meta_opt_net, in_context)
}
