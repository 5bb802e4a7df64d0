"""fewshot VERB [flags]

  train      train a method and test it
  evaluate   test trained runs on other datasets, ways, shots and steps
  predict    label new images with a trained run and a few examples
  prepare    prepare a benchmark dataset
  paper      reproduce the NP-MAML paper

`fewshot VERB --help` lists a verb's flags.
"""

import importlib
import sys

from experiments.command import run

_MODULES = {
    "train": "experiments.main",
    "evaluate": "experiments.evaluate",
    "predict": "experiments.predict",
    "prepare": "data_prep.main",
    "paper": "experiments.paper.main",
}


def main() -> None:
    verb = sys.argv.pop(1) if sys.argv[1:] else "--help"
    if verb in ("--help", "-h", "help"):
        print(__doc__)
    elif verb in _MODULES:
        run(importlib.import_module(_MODULES[verb]).main, takes_overrides=verb == "train")
    else:
        sys.exit(f"error: Unknown verb {verb!r}: choose from {', '.join(_MODULES)}.")
