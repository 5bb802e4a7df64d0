"""Testing trained runs over a grid of datasets, ways, shots, predictors and inner steps."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from fewshot_jax import heads, sources
from fewshot_jax.analysis.calibration import Reliability
from fewshot_jax.config.build import build_shape
from fewshot_jax.data import Dataset, Preprocessing, native_size
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.regression import Scaling
from fewshot_jax.data.sampling import EpisodeShape, Fixed, Points
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.evaluation import Embedded, Scores, evaluate_all, regression_figures
from fewshot_jax.leaks import Seen, backbone_saw_classes, unseen
from fewshot_jax.learner import Learner
from fewshot_jax.methods import Composed
from fewshot_jax.model import Model

logger = logging.getLogger(__name__)

PREDICTORS = (heads.Linear.name, *heads.UNTRAINED)
_SHARED_KEYS = ("seed", "eval.tasks", "task.queries", "task.label_noise")


@dataclasses.dataclass(frozen=True)
class Grid:
    """The cells to test. What is left empty is as each run was trained, but the queries, the tasks
    and their seed are the first run's.
    """

    datasets: Sequence[str] = ()
    ways: Sequence[int] = ()
    shots: Sequence[int] = ()
    predictors: Sequence[str] = ()
    steps: Sequence[int] = ()
    queries: int | None = None
    tasks: int | None = None
    seed: int | None = None
    split: str = "test"
    image_size: int | str | None = None  # Or "native", for each dataset's own.
    calibrate: bool | None = None  # By default only where the model's method is not a trained one.


class _Batch(NamedTuple):
    """Cells that share their episodes and their compiled program."""

    dataset: str
    encoding: Preprocessing | Scaling
    shape: EpisodeShape
    tasks: int
    seed: int
    learners: tuple[Composed, ...]
    scored: tuple[Learner, ...]  # The same, calibrated if they are to be.
    variable_shapes: tuple[tuple[str, tuple[int, ...]], ...]


def sweep(models: Sequence[Model], grid: Grid) -> Iterator[dict[str, Any]]:
    """Yields one row per cell that the models can do. Every cell is checked before the first is run."""
    return (row for row, _ in cells(models, grid))


def cells(models: Sequence[Model], grid: Grid) -> Iterator[tuple[dict[str, Any], Reliability | None]]:
    """The rows of `sweep`, each with its reliability curve if it has classes."""
    for predictor in grid.predictors:
        require_choice(
            "predictor", predictor, dict.fromkeys([*PREDICTORS, *(each.learner.head.name for each in models)])
        )
    if len({type(model.encoding) for model in models}) > 1:
        raise UserError("Regression models and classifiers cannot share a table: evaluate them apart.")
    batches: dict[_Batch, list[Model]] = {}
    skipped: dict[str, None] = {}
    for model in models:
        for batch in _plan(model, models[0].config, grid, skipped):
            batches.setdefault(batch, []).append(model)
    if not batches:
        raise UserError(f"No cell can be tested. {next(iter(skipped))}")

    datasets: dict[tuple[str, Preprocessing | Scaling], Dataset] = {}
    planned, seen = [], Seen.joined(model.seen for model in models)
    trained_on = {name for model in models for name in sources.parse_names(model.config.data.name)}
    for batch, members in batches.items():
        if (source := (batch.dataset, batch.encoding)) not in datasets:
            whole = batch.dataset not in trained_on
            datasets[source] = unseen(sources.open_dataset(*source, whole), grid.split, seen)
        dataset = datasets[source]
        planned.append((batch, members, dataset, Episodes(dataset, grid.split, batch.shape)))
    for reason in skipped:
        logger.info("Some cells are left out. %s", reason)

    embedded: dict[Dataset, Embedded] = {dataset: {} for dataset in datasets.values()}
    for batch, members, dataset, episodes in planned:
        checkpoints = [model.variables for model in members]
        scores = evaluate_all(
            batch.scored,
            checkpoints,
            episodes,
            batch.tasks,
            batch.seed,
            embedded=embedded[dataset],
            probe=True,
            bins=isinstance(batch.encoding, Preprocessing),
        )
        for model, per_learner in zip(members, scores, strict=True):
            for learner, score in zip(batch.learners, per_learner, strict=True):
                yield _row(model, learner, batch, dataset, grid.split, score)


def _row(
    model: Model, learner: Composed, batch: _Batch, dataset: Dataset, split: str, score: Scores
) -> tuple[dict[str, Any], Reliability | None]:
    data, task = sources.describe([dataset]), model.config.task
    row = {
        "method": model.method or model.config.method.name,
        "predictor": learner.head.name,
        "test_steps": learner.steps,
        "dataset": data["dataset"],
        "train_shots": ("variable" if task.variable else task.shots) if model.step else "",
        "test_shots": getattr(batch.shape, "shots", "variable"),
    }
    protocol = {
        "transductive": bool(score["transductive"].mean),
        "split": split,
        "queries": getattr(batch.shape, "queries", "variable"),
        "tasks": batch.tasks,
        "episode_seed": batch.seed,
    }
    origin = {
        "seed": model.config.seed,
        "checkpoint_step": model.step,
        "edition": data["edition"],
        "fingerprint": data["fingerprint"],
        "workdir": os.fspath(model.path),
        "label_noise": getattr(batch.shape, "label_noise", 0.0),
    }
    if isinstance(batch.encoding, Scaling):
        figures: dict[str, Any] = regression_figures(score, batch.encoding)
        uncertainty = {name: figures.pop(name, "") for name in ("nll", "coverage")}
        return row | figures | protocol | origin | uncertainty, None

    reliability = Reliability.pooled(score["bins"].per_task)
    row |= {
        "test_ways": getattr(batch.shape, "ways", "variable"),
        "accuracy": round(100 * score["accuracy"].mean, 2),
        "ci95": round(100 * score["accuracy"].ci95, 2),
    }
    confidence = {
        "nll": round(score["loss"].mean, 4),
        "ece": round(reliability.ece, 4),
        "calibrated": batch.scored != batch.learners,
    }
    saw = {
        "backbone_saw_classes": backbone_saw_classes(
            model.config.model.backbone if model.network else None, dataset.name
        )
    }
    return row | protocol | {"image_size": batch.encoding.size} | origin | confidence | saw, reliability


def _plan(model: Model, first: ConfigDict, grid: Grid, skipped: dict[str, None]) -> Iterator[_Batch]:
    """The batches of one model. Adds the reason for each cell that it cannot do to `skipped`.

    The `first` model's config supplies what else decides the episodes, so that all models meet the same.
    """
    config = ConfigDict(model.config.to_dict())
    config.update_from_flattened_dict({key: first[key] for key in _SHARED_KEYS})
    config.task.label_noise *= not config.task.variable  # Such episodes have none.
    task = config.task
    shapes, regression = [build_shape(config)], isinstance(model.encoding, Scaling)
    if regression and (grid.ways or grid.image_size or grid.calibrate):
        raise UserError("Regression has no ways, image size or calibration: leave those out.")
    if grid.ways or grid.shots or grid.queries is not None:
        queries = task.queries if grid.queries is None else grid.queries
        sizes = itertools.product(grid.ways or [task.ways], grid.shots or [task.shots])
        shapes = [
            Points(shots, queries, task.label_noise)
            if regression
            else Fixed(ways, shots, queries, task.label_noise)
            for ways, shots in dict.fromkeys(sizes)
        ]
    tasks = config.eval.tasks if grid.tasks is None else grid.tasks
    seed = config.seed if grid.seed is None else grid.seed
    variable_shapes = tuple(
        (str(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(model.variables)
    )
    settings = list(itertools.product([*grid.predictors] or (None,), [*grid.steps] or (None,)))

    calibrate = model.method is not None if grid.calibrate is None else grid.calibrate
    if not (names := grid.datasets or sources.parse_names(config.data.test or config.data.name)):
        raise UserError(f"{model.path} has no dataset of its own: name some with --datasets.")

    for name in dict.fromkeys(names):
        size = native_size(name) if grid.image_size == "native" else grid.image_size
        assert not isinstance(size, str)
        encoding = model.encoding if regression else sources.resized(model.preprocessing, size)
        for shape in shapes:
            learners: dict[Composed, None] = {}
            for predictor, steps in settings:
                try:
                    learners[model.tester(shape.most_classes, predictor, steps, size)] = None
                except UserError as error:
                    skipped[f"{config.method.name}: {error}"] = None
            if learners:
                scored = tuple(map(model.calibrated, learners) if calibrate else learners)
                yield _Batch(name, encoding, shape, tasks, seed, tuple(learners), scored, variable_shapes)
