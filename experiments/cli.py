"""fewshot VERB [flags]

  train        train a method and test it
  evaluate     test trained runs on other datasets, ways, shots and steps
  predict      label new inputs from a few examples of each class
  score        test such a classifier on labelled data
  detect       find defects, from examples of good parts only
  export       write a saved classifier as ONNX
  prepare      prepare a benchmark dataset
  paper        reproduce the NP-MAML paper
  leaderboard  compare methods under one budget
  methods      list the methods
  datasets     list the datasets

`fewshot VERB --help` lists a verb's flags.
"""

import pkgutil
import sys

from fewshot_jax.runtime.command import run

_PARENT = __package__.removesuffix("experiments")  # Once installed, these packages are inside the library.
_VERBS = {
    "train": "experiments.main:main",
    "evaluate": "experiments.evaluate:main",
    "predict": "experiments.predict:main",
    "score": "experiments.score:main",
    "detect": "experiments.detect:main",
    "export": "experiments.export:main",
    "prepare": "data_prep.main:main",
    "paper": "experiments.paper.main:main",
    "leaderboard": "experiments.leaderboard.main:main",
    "methods": "experiments.catalogue:methods",
    "datasets": "experiments.catalogue:datasets",
}


def main() -> None:
    verb = sys.argv.pop(1) if sys.argv[1:] else "--help"
    if verb in ("--help", "-h", "help"):
        print(__doc__)
    elif verb in _VERBS:
        run(pkgutil.resolve_name(_PARENT + _VERBS[verb]), takes_overrides=verb in ("train", "leaderboard"))
    else:
        sys.exit(f"error: Unknown verb {verb!r}: choose from {', '.join(_VERBS)}.")
