"""Trains and tests whatever a study still lacks."""

import functools
import logging
import math
import time
from collections.abc import Callable, Sequence

import jax

from fewshot_jax import sources
from fewshot_jax.analysis.cka import WithSimilarity
from fewshot_jax.data import Dataset, load_dataset, native_size
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import evaluate_all
from fewshot_jax.experiment import Experiment
from fewshot_jax.leaks import unseen
from fewshot_jax.model import Model
from fewshot_jax.study.store import Scored, Store, require_copy
from fewshot_jax.study.timing import task_seconds, training_seconds
from fewshot_jax.study.trial import Cell, Trial

logger = logging.getLogger(__name__)

EPISODE_SEED = 0


def run_trials(store: Store, trials: Sequence[Trial], deadline: float = math.inf) -> None:
    """Works in order, and stops at the first checkpoint or finished test after `deadline`.

    Cells whose data is not prepared stay missing, with a warning.
    """
    known, load = store.require_same_data(trials), functools.cache(load_dataset)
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
        model, groups = (
            Model.load(workdir.path, backbone=trial.config.model.backbone),
            _by_episodes(store.missing(trial)),
        )
        for shared, cells in groups.items():
            if time.monotonic() > deadline:
                return
            try:
                dataset, episodes = _open(model, shared, load)
            except UserError as error:
                warn("Some cells stay missing. %s", str(error))
                continue
            require_copy(known, shared.dataset, dataset.fingerprint, store.path)
            origin = (dataset.fingerprint, trained_on, jax.devices()[0].device_kind)
            found = _test(experiment, model, cells, episodes)
            store.add(trial, {cell: Scored(metrics, *origin) for cell, metrics in found.items()})


def _by_episodes(cells: Sequence[Cell]) -> dict[Cell, list[Cell]]:
    groups: dict[Cell, list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: (cell.predictor, cell.steps, cell.similarity)):
        groups.setdefault(cell.episodes, []).append(cell)
    return {cell.episodes: groups[cell.episodes] for cell in cells}


def _open(model: Model, cell: Cell, load: Callable[..., Dataset]) -> tuple[Dataset, Episodes]:
    size = native_size(cell.dataset) if cell.native_size else None
    dataset = load(cell.dataset, sources.resized(model.preprocessing, size))
    dataset = unseen(dataset, cell.split, model.seen)
    return dataset, Episodes(dataset, cell.split, Fixed(cell.ways, cell.shots, cell.queries))


def _test(
    experiment: Experiment, model: Model, cells: list[Cell], episodes: Episodes
) -> dict[Cell, dict[str, list[float]]]:
    testers = {cell: model.tester(cell.ways, cell.predictor, cell.steps) for cell in cells}
    learners = [WithSimilarity(each) if cell.similarity else each for cell, each in testers.items()]
    tasks, costs = cells[0].tasks, cells[0].costs
    [scores] = evaluate_all(
        learners, [model.variables], episodes, tasks, EPISODE_SEED, bins=costs, probe=costs
    )
    found = {
        cell: {name: estimate.per_task.round(6).tolist() for name, estimate in each.items()}
        for cell, each in zip(cells, scores, strict=True)
    }
    for cell, tester in testers.items() if costs else ():
        found[cell]["train_seconds"] = [training_seconds(experiment)]
        found[cell]["task_seconds"] = [task_seconds(tester, model.variables, episodes)]
    return found
