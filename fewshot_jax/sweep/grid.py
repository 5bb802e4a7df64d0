"""Testing trained runs over a grid of datasets, ways, shots, predictors and inner steps."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax import heads
from fewshot_jax.config.build import build_shape
from fewshot_jax.data import native_size, sources
from fewshot_jax.data.sampling import EpisodeShape, fixed_shape
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.learners import Composed
from fewshot_jax.learners.calibrated import Calibrated
from fewshot_jax.learners.prompted import SCORINGS
from fewshot_jax.model import Model
from fewshot_jax.runtime.user_code import trusted
from fewshot_jax.sweep.planner import Planner, Result, Test

logger = logging.getLogger(__name__)

PREDICTORS = (heads.Linear.name, *heads.UNTRAINED, *SCORINGS)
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


def sweep(models: Sequence[Model], grid: Grid) -> Iterator[dict[str, Any]]:
    """Yields one row per cell that the models can do. Every cell is checked before the first is run."""
    return (result.row() for result in results(models, grid))


def results(models: Sequence[Model], grid: Grid) -> Iterator[Result]:
    """The cells of `sweep`, with their scores on every task."""
    known = dict.fromkeys([*PREDICTORS, *(each.learner.predictor_name for each in models)])
    for predictor in grid.predictors:
        require_choice("predictor", predictor, known)
    kinds = sorted({(model.encoding.kind, model.target.kind) for model in models})
    if len({(model.encoding.kind, model.target.title) for model in models}) > 1:
        named = " and of ".join(" with ".join(each) for each in kinds)
        raise UserError(f"Models of {named} cannot share a table: evaluate them apart.")
    skipped: dict[str, None] = {}
    if not (tests := [test for model in models for test in _tests(model, models[0].config, grid, skipped)]):
        raise UserError(f"No cell can be tested. {next(iter(skipped))}")
    for reason in skipped:
        logger.info("Some cells are left out. %s", reason)
    yield from Planner(models).run(tests)


def _tests(model: Model, first: ConfigDict, grid: Grid, skipped: dict[str, None]) -> Iterator[Test]:
    """One model's. Adds the reason for each cell that it cannot do to `skipped`.

    The `first` model's config supplies what else decides the episodes, so that all models meet the same.
    """
    config = ConfigDict(model.config.to_dict())
    config.update_from_flattened_dict({key: first[key] for key in _SHARED_KEYS})
    tasks = config.eval.tasks if grid.tasks is None else grid.tasks
    seed = config.seed if grid.seed is None else grid.seed
    has_new_head = model.method is not None and isinstance(model.learner, Composed)
    is_untrained = has_new_head and isinstance(model.target, Calibrated.targets)
    calibrate = is_untrained if grid.calibrate is None else grid.calibrate
    own = sources.parse_names(config.data.test or config.data.name)
    if not (names := grid.datasets or [trusted(name, model.trust, "dataset") for name in own]):
        raise UserError(f"{model.path} has no dataset of its own: name some with --datasets.")

    suited = {name: model.answering(name) for name in names}
    cells = [(name, own, shape) for name, own in suited.items() for shape in _shapes(own, config, grid)]
    for name, model, shape in cells:
        size = native_size(name) if grid.image_size == "native" else grid.image_size
        assert not isinstance(size, str)
        encoding, learners = model.encoding.resized(size), dict[Any, None]()
        for predictor, steps in itertools.product([*grid.predictors] or (None,), [*grid.steps] or (None,)):
            try:
                learners[model.tester(shape.most_classes, predictor, steps, encoding)] = None
            except UserError as error:
                skipped[f"{model.method_name}: {error}"] = None
        for learner in map(model.calibrated, learners) if calibrate else learners:
            yield Test(model, learner, name, encoding, grid.split, shape, tasks, seed)


def _shapes(model: Model, config: ConfigDict, grid: Grid) -> list[EpisodeShape]:
    task, target = config.task, model.target
    if grid.ways and "ways" not in build_shape(config, target).sizes:
        raise UserError(f"Episodes of {target.kind} have no ways: leave those out.")
    if not (grid.ways or grid.shots or grid.queries is not None):
        return [build_shape(config, target)]
    queries = task.queries if grid.queries is None else grid.queries
    sizes = dict.fromkeys(itertools.product(grid.ways or [task.ways], grid.shots or [task.shots]))
    return [fixed_shape(target, ways, shots, queries, task.label_noise) for ways, shots in sizes]
