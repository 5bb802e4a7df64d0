"""Trains and tests the NP-MAML paper's grid, and writes a report. Repeat the command to go on.

fewshot paper --scale=small --workdir=runs/paper
fewshot paper --scale=paper --workdir=runs/paper --methods=npmaml,protonet --seeds=1 --minutes=60
"""

import dataclasses
import logging
import math
import time
from pathlib import Path

from absl import flags
from tqdm.auto import tqdm

from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.paths import user_path
from fewshot_jax.study import Store, Trial, estimate_seconds, run_trials

from . import design
from .report import write_report
from .results import Results, parts

SCALE = flags.DEFINE_enum(
    "scale", None, list(design.SCALES), "The paper's protocol, or a small one for a CPU."
)
WORKDIR = flags.DEFINE_string("workdir", "runs/paper", "Holds the runs, their scores and the report.")
RESULTS = flags.DEFINE_string("results", "results", "The folder for the CSV files.")
METHODS = flags.DEFINE_list("methods", [], "Run only these methods.")
PARTS = flags.DEFINE_list("parts", [], "Run only these: tables, figures, readings, norms, beyond, resizing.")
SHOTS = flags.DEFINE_enum("shots", None, ["1", "5"], "Run only the models that are trained with these shots.")
SEEDS = flags.DEFINE_integer("seeds", None, "Run only so many of the scale's seeds.", 1)
STEPS = flags.DEFINE_integer("steps", None, "Train for another length. Such results are kept apart.", 1)
MINUTES = flags.DEFINE_float(
    "minutes", math.inf, "Stop at the first checkpoint after this; 0 only reports.", 0
)
MERGE = flags.DEFINE_multi_string("merge", [], "Another machine's workdir, to take scores from. Repeatable.")
ESTIMATE = flags.DEFINE_bool("estimate", False, "Only say how long the work would take.")

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    del argv
    deadline = time.monotonic() + 60 * MINUTES.value
    if SCALE.value is None:
        raise UserError("Choose --scale=small or --scale=paper.")
    scale = design.SCALES[SCALE.value]
    scale = dataclasses.replace(scale, steps=STEPS.value or scale.steps)
    results = Results(scale, Store(Path(WORKDIR.value, scale.name)))
    chosen = _chosen(scale)
    tune_process(math.gcd(*(trial.config.train.tasks_per_batch for trial in chosen)))

    for other in MERGE.value:
        added = results.store.merge(Store(Path(other, scale.name)), results.all_trials)
        logger.info("Took %d cells from %s.", added, other)
    if (MINUTES.value or ESTIMATE.value) and (
        unfinished := sum(bool(results.store.missing(trial)) for trial in chosen)
    ):
        needed = tqdm.format_interval(estimate_seconds(results.store, chosen))
        logger.info(
            "%d of %d runs are unfinished. They need roughly %s here.", unfinished, len(chosen), needed
        )
    if ESTIMATE.value:
        return
    run_trials(results.store, chosen, deadline)

    results = Results(scale, Store(results.store.path))
    results.store.require_same_data(results.all_trials)
    results.write(user_path(RESULTS.value))
    missing = sum(len(results.store.missing(trial)) for trial in results.all_trials)
    total = sum(len(trial.cells) for trial in results.all_trials)
    print(f"{total - missing} of {total} tests are done. The report is {write_report(results)}.")


def _chosen(scale: design.Scale) -> list[Trial]:
    """The trials that the flags ask for: every first seed ahead of any second one."""
    available = parts(scale)
    for method in METHODS.value:
        require_choice("method", method, design.METHODS)
    for part in PARTS.value:
        require_choice("part", part, available)
    tests = [
        test
        for part in PARTS.value or available
        for test in available[part]
        if test.variant.method in (METHODS.value or design.METHODS)
        and SHOTS.value in (None, str(test.variant.shots))
    ]
    if not tests:
        raise UserError("No test at this scale matches --parts, --methods and --shots: widen them.")
    by_seed = list(zip(*design.trials(scale, tests).values(), strict=True))
    return [trial for trials in by_seed[: SEEDS.value] for trial in trials]
