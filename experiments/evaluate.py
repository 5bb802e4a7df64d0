"""Tests trained runs over a grid of settings. Cells that a method cannot do are left out, with the reason.

fewshot evaluate --workdir=runs/boil --datasets=mini_imagenet,fc100 --ways=4,5,7,10 --shots=1,5 \\
    --steps=0,1 --predictors=linear,nil,prototype --tasks=500 --output=boil.csv
"""

from absl import flags
from tabulate import tabulate

from experiments.command import run
from experiments.csv_file import output_path, write_csv
from fewshot_jax.data import SPLITS
from fewshot_jax.errors import UserError
from fewshot_jax.model import Model
from fewshot_jax.runtime import tune_process
from fewshot_jax.sources import parse_names
from fewshot_jax.sweep import Grid, sweep
from fewshot_jax.workdir import Workdir

WORKDIR = flags.DEFINE_string("workdir", "", "Trained runs, separated by commas.")
CHECKPOINTS = flags.DEFINE_list("checkpoints", "best", "best, latest or best,latest.")
DATASETS = flags.DEFINE_string(
    "datasets", "", "Names or paths. This and the next ones default to the run's own."
)
WAYS = flags.DEFINE_list("ways", [], "Classes per task.")
SHOTS = flags.DEFINE_list("shots", [], "Support images per class.")
QUERIES = flags.DEFINE_integer("queries", None, "Queries per class.", 1)
STEPS = flags.DEFINE_list("steps", [], "Inner steps; 0 for none.")
PREDICTORS = flags.DEFINE_list("predictors", [], "linear, nil or prototype.")
TASKS = flags.DEFINE_integer("tasks", None, "Tasks per cell.", 2)
SEED = flags.DEFINE_integer("seed", None, "Chooses the episodes.", 0, 2**31 - 1)
IMAGE_SIZE = flags.DEFINE_string("image_size", None, "Pixels, or `native` for each dataset's own.")
SPLIT = flags.DEFINE_enum("split", "test", SPLITS, "Choose settings on val, and report on test.")
OUTPUT = flags.DEFINE_string("output", None, "A CSV file to write, with one row per cell.")

_SHOWN_COLUMNS = 10


def main(argv: list[str]) -> None:
    del argv
    named = [Workdir(name) for name in parse_names(WORKDIR.value)]
    if not named:
        raise UserError("Name a trained run with --workdir=DIR.")
    output = None if OUTPUT.value is None else output_path(OUTPUT.value)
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
        image_size=size if size is None or size == "native" else _integers("image_size", [size])[0],
    )
    tune_process()
    paths = [each.path for workdir in named for each in workdir.seeds() or [workdir]]
    models = [Model.load(path, checkpoint) for path in paths for checkpoint in CHECKPOINTS.value or ["best"]]
    rows = list(sweep(models, grid))

    shown = list(rows[0])[:_SHOWN_COLUMNS] + (["checkpoint_step", "workdir"] if len(models) > 1 else [])
    print(tabulate([{column: row[column] for column in shown} for row in rows], "keys", floatfmt=".2f"))
    if output is not None:
        write_csv(output, list(rows[0]), (row.values() for row in rows))


def _integers(flag: str, values: list[str]) -> list[int]:
    if not all(value.isdecimal() for value in values):
        raise UserError(f"--{flag} takes whole numbers, not {','.join(values)!r}.")
    return [int(value) for value in values]


if __name__ == "__main__":
    run(main)
