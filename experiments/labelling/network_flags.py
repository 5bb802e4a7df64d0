"""The flags that choose a network and how it runs."""

from absl import flags

from fewshot_jax.nets.precision import PRECISIONS

MODEL = flags.DEFINE_string(
    "model",
    None,
    "A Hugging Face name or a folder of weights; to classify, also a shipped model or a workdir.",
)
SIZE = flags.DEFINE_integer("size", None, "The side that pictures are resized to. Smaller is quicker.", 1)
PRECISION = flags.DEFINE_enum(
    "precision", "auto", PRECISIONS, "Of a pretrained transformer. auto is the quicker one on this processor."
)
