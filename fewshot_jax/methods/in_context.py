"""Systems that answer in words or pictures. Each needs data or networks of its own kind."""

from collections.abc import Callable

from fewshot_jax import inner
from fewshot_jax.errors import UserError
from fewshot_jax.learner import Learner
from fewshot_jax.learners.captioning import Frozen, MetaMapper
from fewshot_jax.learners.painter import Painter
from fewshot_jax.learners.prompted import Prompted
from fewshot_jax.nets import Backbone, pretrained

LANGUAGE_MODEL = "distilbert/distilgpt2"


def meta_icl(
    backbone: Backbone, norm: str = "support", *, scoring: str = "channel", context: int = 0
) -> Learner:
    """MetaICL (Min et al., 2022). Untrained, it is the raw language model."""
    return Prompted(backbone, scoring, context)


def frozen(
    backbone: Backbone, norm: str = "support", *, language_model: str = LANGUAGE_MODEL, prefix: int = 2
) -> Learner:
    """Frozen (Tsimpoukelli et al., 2021), but with a frozen vision encoder too."""
    return Frozen(backbone, pretrained(language_model), prefix)


def meta_mapper(
    backbone: Backbone,
    norm: str = "support",
    *,
    language_model: str = LANGUAGE_MODEL,
    prefix: int = 4,
    steps: int = 5,
    rate: float = 0.01,
    first_order: bool = False,
) -> Learner:
    """The meta-mapper (Najdenkoska et al., 2023)."""
    if steps < 0:
        raise UserError("The number of inner steps cannot be negative.")
    loop = inner.InnerLoop(steps, inner.SGD(rate), inner.first_order if first_order else inner.unrolled)
    return MetaMapper(backbone, pretrained(language_model), prefix, loop)


def visual_prompting(
    backbone: Backbone, norm: str = "support", *, width: int = 128, depth: int = 3
) -> Learner:
    """Visual prompting (Bar et al., 2022). It has a network of its own."""
    return Painter(width, depth)


METHODS: dict[str, Callable[..., Learner]] = {
    each.__name__: each for each in (meta_icl, frozen, meta_mapper, visual_prompting)
}
