"""Trains and tests whatever a study still lacks."""

import functools
import logging
import math
import time
from collections.abc import Sequence

import jax

from fewshot_jax.analysis.cka import WithSimilarity
from fewshot_jax.data import native_size, sources
from fewshot_jax.data.sampling import fixed_shape
from fewshot_jax.errors import UserError
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.study.store import Scored, Store, require_copy
from fewshot_jax.study.timing import task_seconds, training_seconds
from fewshot_jax.study.trial import Cell, Trial
from fewshot_jax.sweep import Planner, Result, Test

logger = logging.getLogger(__name__)

EPISODE_SEED = 0


def run_trials(store: Store, trials: Sequence[Trial], deadline: float = math.inf) -> None:
    """Works in order, and stops at the first checkpoint or finished test after `deadline`.

    Cells whose data is not prepared stay missing, with a warning.
    """
    known = store.require_same_data(trials)
    warn = functools.cache(logger.warning)
    for trial in (trial for trial in trials if store.missing(trial)):
        if time.monotonic() > deadline:
            return
        experiment, workdir = Experiment(trial.config), store.workdir(trial)
        store.begin(trial)
        if (done := workdir.latest.step() or 0) > trial.config.train.steps:
            warn("%s is past this length, at step %d, so its cells stay missing.", workdir.path, done)
            continue
        logger.info("%s, seed %d", trial.name, trial.config.seed)
        trained_on = sources.describe(experiment.datasets)["fingerprint"]
        require_copy(known, trial.config.data.name, trained_on, store.path)
        if not experiment.train(workdir.path, deadline):
            return
        model = Model.load(workdir.path, trust=[trial.config.model.backbone, trial.config.method.name])
        planner = Planner([model])
        for cells in _by_episodes(store.missing(trial)).values():
            if time.monotonic() > deadline:
                return
            try:
                tests = [_as_test(model, cell) for cell in cells]
                [dataset] = planner.episodes(tests[0]).datasets
            except UserError as error:
                warn("Some cells stay missing. %s", str(error))
                continue
            require_copy(known, cells[0].dataset, dataset.fingerprint, store.path)
            origin = (dataset.fingerprint, trained_on, jax.devices()[0].device_kind)
            found = zip(cells, planner.run(tests), strict=True)
            store.add(trial, {cell: Scored(_metrics(experiment, result), *origin) for cell, result in found})


def _by_episodes(cells: Sequence[Cell]) -> dict[Cell, list[Cell]]:
    groups: dict[Cell, list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: (cell.predictor, cell.steps, cell.similarity)):
        groups.setdefault(cell.episodes, []).append(cell)
    return {cell.episodes: groups[cell.episodes] for cell in cells}


def _as_test(model: Model, cell: Cell) -> Test:
    encoding = model.encoding.resized(native_size(cell.dataset) if cell.native_size else None)
    tester = model.tester(cell.ways, cell.predictor, cell.steps)
    shape = fixed_shape(model.target, cell.ways, cell.shots, cell.queries)
    learner = WithSimilarity(tester) if cell.similarity else tester
    return Test(
        model, learner, cell.dataset, encoding, cell.split, shape, cell.tasks, EPISODE_SEED, cell.costs
    )


def _metrics(experiment: Experiment, result: Result) -> dict[str, list[float]]:
    test, episodes, scores = result
    metrics = {name: estimate.per_task.round(6).tolist() for name, estimate in scores.items()}
    if test.report:
        metrics["train_seconds"] = [training_seconds(experiment)]
        metrics["task_seconds"] = [task_seconds(test.learner, test.model.variables, episodes)]
    return metrics
