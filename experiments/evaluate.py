"""Tests trained runs over a grid of settings. Cells that a method cannot do are left out, with the reason.

fewshot evaluate --workdir=runs/boil --datasets=mini_imagenet,fc100 --ways=4,5,7,10 --shots=1,5 \\
    --steps=0,1 --predictors=linear,nil,prototype --tasks=500 --output=boil.csv
"""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags
from tabulate import tabulate

from fewshot_jax.data import SPLITS
from fewshot_jax.data.sources import parse_names
from fewshot_jax.errors import UserError
from fewshot_jax.model import Model
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.sweep import PREDICTORS as PREDICTOR_NAMES
from fewshot_jax.sweep import Grid, results
from fewshot_jax.targets import Classes
from fewshot_jax.targets.base import require_kind
from fewshot_jax.targets.reliability import Reliability, plot_reliability
from fewshot_jax.workdir import Workdir

from . import model_flags, outputs
from .outputs import output_path, replacing, write_csv

WORKDIR = flags.DEFINE_string("workdir", "", "Trained runs or other models, separated by commas.")
flags.DEFINE_alias("model", "workdir")
flags.adopt_module_key_flags(model_flags)
CHECKPOINTS = flags.DEFINE_list("checkpoints", "best", "best, latest or best,latest.")
DATASETS = flags.DEFINE_string(
    "datasets", "", "Names or paths. This and the next ones default to the run's own."
)
WAYS = flags.DEFINE_list("ways", [], "Classes per task.")
SHOTS = flags.DEFINE_list("shots", [], "Support examples per class.")
QUERIES = flags.DEFINE_integer("queries", None, "Queries per class.", 1)
STEPS = flags.DEFINE_list("steps", [], "Inner steps; 0 for none.")
PREDICTORS = flags.DEFINE_list("predictors", [], f"A run's own head, or any of {', '.join(PREDICTOR_NAMES)}.")
TASKS = flags.DEFINE_integer("tasks", None, "Tasks per cell.", 2)
SEED = flags.DEFINE_integer("seed", None, "Chooses the episodes.", 0, 2**31 - 1)
IMAGE_SIZE = flags.DEFINE_string("image_size", None, "Pixels, or `native` for each dataset's own.")
SPLIT = flags.DEFINE_enum("split", "test", SPLITS, "Choose settings on val, and report on test.")
OUTPUT = flags.DEFINE_string("output", None, "A CSV file to write, with one row per cell.")
PLOT = flags.DEFINE_string("plot", None, "A PNG file to write, with each cell's reliability curve.")
CALIBRATE = flags.DEFINE_bool(
    "calibrate", None, "Rescale confidence as `predict` does. By default, unless the method is a run's own."
)

_SETTINGS = ("predictor", "test_steps", "dataset", "test_shots", "test_ways", "checkpoint_step", "workdir")


def main(argv: list[str]) -> None:
    del argv
    if not (names := parse_names(WORKDIR.value)):
        raise UserError("Name a trained run with --workdir=DIR.")
    output = None if OUTPUT.value is None else output_path(OUTPUT.value, "--output", outputs.SCORES)
    plot = None if PLOT.value is None else output_path(PLOT.value, "--plot", outputs.PLOT)
    size = IMAGE_SIZE.value
    grid = Grid(
        datasets=parse_names(DATASETS.value),
        ways=_integers("ways", WAYS.value),
        shots=_integers("shots", SHOTS.value),
        predictors=PREDICTORS.value,
        steps=_integers("steps", STEPS.value),
        queries=QUERIES.value,
        tasks=TASKS.value,
        seed=SEED.value,
        split=SPLIT.value,
        calibrate=CALIBRATE.value,
        image_size=size if size is None or size == "native" else _integers("image_size", [size])[0],
    )
    tune_process()
    paths = [each.path for name in names for each in Workdir(name).seeds() or [Workdir(name)]]
    models = [
        Model.load(path, checkpoint, model_flags.BACKBONE.value, model_flags.trusted()).using(
            model_flags.METHOD.value
        )
        for path in paths
        for checkpoint in CHECKPOINTS.value or ["best"]
    ]
    if plot is not None:
        require_kind(models[0].target, (Classes,), "A reliability curve (--plot)")
    finished = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for result in results(models, grid):
            finished.append(result)
    except KeyboardInterrupt:
        if finished:
            beside = output and outputs.unfinished(output)
            _show([each.row() for each in finished], models, beside)
            print(f"Those are the cells that had finished{f'; they are in {beside}' if beside else ''}.")
        raise
    _show(rows := [each.row() for each in finished], models, output)
    if plot is not None:
        curves = [Reliability.pooled(each.scores["bins"].per_task) for each in finished]
        with replacing(plot, "--plot") as path:
            plot_reliability(dict(zip(_curve_names(rows), curves, strict=True)), path)


def _show(rows: Sequence[dict[str, Any]], models: Sequence[Model], output: Path | None) -> None:
    columns, formats = (
        max((list(row) for row in rows), key=len),
        models[0].target.formats,
    )  # Choices have no ways.
    rows = [dict.fromkeys(columns, "") | row for row in rows]
    shown = columns[: columns.index("split")]
    shown += [name for name in formats if name not in shown and any(row[name] != "" for row in rows)]
    shown += ["checkpoint_step", "workdir"] if models[1:] else []
    digits = [formats.get(column, "g") for column in shown]
    print(tabulate([{column: row[column] for column in shown} for row in rows], "keys", floatfmt=digits))
    if output is not None:
        write_csv(output, list(rows[0]), (row.values() for row in rows))


def _curve_names(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Each cell's method, and the settings in which the cells differ."""
    differing = [column for column in _SETTINGS if len({row.get(column) for row in rows}) > 1]
    return [
        ", ".join([row["method"], *(f"{column}={row.get(column)}" for column in differing)]) for row in rows
    ]


def _integers(flag: str, values: list[str]) -> list[int]:
    if not all(value.isdecimal() for value in values):
        raise UserError(f"--{flag} takes whole numbers, not {','.join(values)!r}.")
    return [int(value) for value in values]


if __name__ == "__main__":
    run(main)
