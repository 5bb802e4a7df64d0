"""The flags with which `evaluate` and `predict` open a model."""

from absl import flags

from fewshot_jax.learners.prompted import SCORINGS
from fewshot_jax.model import METHODS

METHOD = flags.DEFINE_string(
    "method",
    None,
    f"Use the backbone under your own FILE.py:NAME, or one of {', '.join(METHODS)}. "
    f"A language model takes {', '.join(SCORINGS)}.",
)
BACKBONE = flags.DEFINE_string("backbone", None, "The FILE.py:NAME of a model trained on your own module.")
TRUST = flags.DEFINE_list("trust", [], "Your own files that a model's method, backbone or dataset may run.")


def trusted() -> list[str]:
    """The files that the user has named."""
    return [*TRUST.value, *filter(None, [METHOD.value])]
