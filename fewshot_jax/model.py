"""A trained run, opened for use."""

import dataclasses
import os
from pathlib import Path

import jax
from ml_collections import ConfigDict

from fewshot_jax import heads, workdir
from fewshot_jax.config import build_learner, completed
from fewshot_jax.data import Preprocessing
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.learner import Variables
from fewshot_jax.methods import Composed


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    path: Path
    config: ConfigDict
    preprocessing: Preprocessing
    learner: Composed
    variables: Variables
    step: int
    train_classes: list[tuple[str, list[str]]]  # for each dataset, by name

    @classmethod
    def load(cls, path: str | os.PathLike[str], checkpoint: str = "best") -> "Model":
        """Opens a workdir at its `best` or `latest` checkpoint."""
        require_choice("checkpoint", checkpoint, ("best", "latest"))
        run = workdir.Workdir(path)
        record = run.record()
        config, preprocessing = completed(record["config"]), Preprocessing(**record["preprocessing"])
        variables, step = run.variables(checkpoint)
        classes = run.train_classes()
        return cls(run.path, config, preprocessing, build_learner(config), variables, step, classes)

    def tester(
        self, ways: int, predictor: str | None = None, steps: int | None = None, size: int | None = None
    ) -> Composed:
        """The learner for `ways` classes of images of that size. Raises the reason if there is none."""
        learner = self.learner.for_testing(predictor, steps)
        if isinstance(learner.head, heads.Linear) and size not in (None, self.preprocessing.size):
            raise UserError("A linear head fits only its training image size: use the nil predictor.")
        jax.eval_shape(lambda params: learner.head.start(params, ways), self.variables["params"]["head"])
        return learner
