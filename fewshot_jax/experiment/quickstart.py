"""Training and testing a method in one call."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewshot_jax.config.files import read_config
from fewshot_jax.config.history import flat, require_keys
from fewshot_jax.data import Dataset
from fewshot_jax.data.loading import name_of
from fewshot_jax.errors import UserError
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model


@dataclasses.dataclass(frozen=True, repr=False)
class Trained:
    """A finished run. It prints as one line.

    Attributes:
        result: The contents of its `result.json`, such as `accuracy` and `ci95`. Empty without a test split.
        model: Its best checkpoint, for `FewShotClassifier` and `sweep`.
    """

    result: Mapping[str, Any]
    model: Model
    workdir: Path
    summary: str
    _data: object  # Data in memory stays open for as long as this does.

    def __repr__(self) -> str:
        return self.summary


def train(
    method: str,
    data: str | os.PathLike[str] | Dataset | None = None,
    *,
    ways: int | None = None,
    shots: int | None = None,
    steps: int | None = None,
    workdir: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Trained:
    """Trains a method, and tests it on classes or groups that it has not seen. The same call resumes it.

    Args:
        method: Such as `protonet`, `npmaml:paper`, a config file, or your own as `FILE.py:NAME`.
        data: A benchmark, a path or a `Dataset`. By default the config's.
        ways, shots, steps: Classes in an episode, examples of each, and training steps.
        workdir: By default each distinct run gets its own folder under `runs/`.
        settings: Any other config keys, such as `{"model.filters": 64}`.
    """
    if not isinstance(method, str):
        raise UserError(
            'Name the method, as in "protonet". Put your own in a file, and name it "FILE.py:NAME".'
        )
    if not isinstance(data, str | os.PathLike | Dataset | None):
        raise UserError("Give a name, a path or a Dataset. from_arrays and from_features make one of arrays.")
    config = read_config(method)
    name = name_of(data) if isinstance(data, Dataset) else data and os.fspath(data)
    given = {"data.name": name, "task.ways": ways, "task.shots": shots, "train.steps": steps}
    changes = {key: value for key, value in given.items() if value is not None} | dict(settings or {})
    require_keys(config, changes)
    try:
        config.update_from_flattened_dict(changes)
    except TypeError as error:
        raise UserError(str(error)) from error
    if config.train.seeds > 1:
        raise UserError("train.seeds is above 1: use Experiment, or call train for each seed.")
    results = (experiment := Experiment(config)).run(workdir)
    path, own = (
        experiment.workdir.path,
        [value for value in flat(experiment.config).values() if isinstance(value, str)],
    )
    summary = experiment.summary(results[0]) if results else f"Trained in {path}. The data has no test split."
    return Trained(results[0] if results else {}, Model.load(path, trust=own), path, summary, data)
