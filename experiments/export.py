"""Writes a saved classifier, with its backbone, as one ONNX model.

fewshot export --classifier=birds.safetensors --output=birds.onnx
"""

import logging

from absl import flags

from fewshot_jax.classifier import saved
from fewshot_jax.classifier.export import LENGTH, to_onnx
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.command import run

from . import outputs

CLASSIFIER = flags.DEFINE_string("classifier", None, "What `fewshot predict --save` wrote.")
OUTPUT = flags.DEFINE_string("output", None, "The .onnx file to write.")
LONGEST = flags.DEFINE_integer(
    "length", LENGTH, "The tokens or frames that the model of texts or clips takes.", 2, 2**16
)
TRUST = flags.DEFINE_list("trust", [], "Your own files that the classifier's method or backbone may run.")

logger = logging.getLogger("experiments.export")


def main(argv: list[str]) -> None:
    del argv
    if not (CLASSIFIER.value and OUTPUT.value):
        raise UserError("Give both --classifier and --output.")
    output = outputs.output_path(OUTPUT.value, "--output", outputs.ONNX, [CLASSIFIER.value])
    converted = to_onnx(*saved.load(CLASSIFIER.value, trust=TRUST.value), LONGEST.value)
    with outputs.replacing(output, "--output") as path:
        path.write_bytes(converted.SerializeToString())
    logger.info("Wrote %s. Its metadata has the classes, and the encoding of its inputs.", output)


if __name__ == "__main__":
    run(main)
