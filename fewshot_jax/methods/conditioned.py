"""Methods whose inner loop starts from a point that depends on the support set."""

from collections.abc import Callable

from fewshot_jax import heads, inner
from fewshot_jax.heads.conditioned import FromPrototypes, LatentCodes
from fewshot_jax.learners.composed import Composed
from fewshot_jax.learners.modulation import Modulation
from fewshot_jax.methods.options import Stepping, stepping
from fewshot_jax.methods.paper import maml_with
from fewshot_jax.nets import Backbone

# Triantafillou et al., 2020: the head starts as the nearest class mean.
proto_maml = maml_with(inner.SGD, FromPrototypes())


def leo(
    backbone: Backbone,
    norm: str = "support",
    *,
    code_size: int = 64,
    code_steps: int = 5,
    code_rate: float = 1.0,
    weight_steps: int = 5,
    weight_rate: float = 0.001,
) -> Composed:
    """LEO (Rusu et al., 2019): steps on short codes of the head's weights, then on the weights.

    The paper's backbone is pretrained and frozen; here training changes it too.
    """
    codes = inner.Share(("head/codes",), inner.LearnedRates(code_rate), stop=code_steps)
    weights = inner.Share(("head/offset",), inner.LearnedRates(weight_rate), first=code_steps)
    loop = inner.InnerLoop(code_steps + weight_steps, inner.Shared((codes, weights)))
    return Composed(backbone, LatentCodes(code_size), codes.patterns + weights.patterns, loop, norm=norm)


@stepping()
def mmaml(given: Stepping) -> Composed:
    """MMAML (Vuorio et al., 2019): MAML under FiLM from a second network of the backbone's design."""
    return given.compose(heads.Linear(), inner.SGD(given.rate), modulation=Modulation(given.backbone))


METHODS: dict[str, Callable[..., Composed]] = {"proto_maml": proto_maml, "leo": leo, "mmaml": mmaml}
