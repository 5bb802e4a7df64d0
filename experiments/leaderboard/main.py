"""Trains and tests methods under one budget, backbone and list of episodes. Repeat the command to go on.

fewshot leaderboard --methods=npmaml,protonet,r2d2,meta_baseline
fewshot leaderboard --workdir=runs/birds --steps=4000 --config.data.name=./birds --config.task.shots=5
"""

import logging
import math
import time
from pathlib import Path

from absl import flags

from fewshot_jax.config.files import read_config
from fewshot_jax.config.history import flat
from fewshot_jax.config.idle import is_idle, refuse_idle
from fewshot_jax.data import sources
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.experiment import Experiment
from fewshot_jax.runtime import tune_process
from fewshot_jax.study import Store, Trial, run_trials
from fewshot_jax.study.store import require_copy
from fewshot_jax.training import Diverged

from ..config_file import overridden
from . import design
from .report import standings, write_report

WORKDIR = flags.DEFINE_string("workdir", "runs/leaderboard", "Holds the runs, their scores and the report.")
METHODS = flags.DEFINE_list(
    "methods",
    [],
    "Built-in names, config files, or your own FILE.py:NAME. By default all that suit the data.",
)
STEPS = flags.DEFINE_integer("steps", 2000, "Each method's training steps, pretraining included.", 2)
TASKS = flags.DEFINE_integer("tasks", 500, "How many episodes each is tested on.", 2)
SPLIT = flags.DEFINE_enum("split", "test", ["val", "test"], "Choose a method on val, and report on test.")
MINUTES = flags.DEFINE_float(
    "minutes", math.inf, "Stop at the first checkpoint after this; 0 only reports.", 0
)

logger = logging.getLogger(__name__)

_MISSING = "%s stays missing. %s"


def main(argv: list[str]) -> None:
    deadline, target = time.monotonic() + 60 * MINUTES.value, design.target_of(argv[1:])
    methods, known = list(dict.fromkeys(METHODS.value)), design.suited_methods(target)
    for method in methods:
        if ".py" in method or ":" in method:
            read_config(method)
        else:
            require_choice(f"method for {target.kind}", method, known)
    methods, trials = methods or known, []
    if len(set(names := list(map(design.name_of, methods)))) < len(names):
        raise UserError("Two of --methods have the same file name: rename one file.")
    # What is wrong for all methods ends the command here. Ridge regression takes any data and settings.
    shared = design.trial("r2d2", STEPS.value, TASKS.value, SPLIT.value, argv[1:]).config
    tune_process(shared.train.tasks_per_batch)
    plain = Experiment(shared)
    if (plain.validation if SPLIT.value == "val" else plain.test) is None:
        raise UserError(f"The data has no {SPLIT.value} split: add one, or choose another --split.")
    for method in methods:
        try:
            trials.append(design.trial(method, STEPS.value, TASKS.value, SPLIT.value, argv[1:]))
        except UserError as error:
            logger.warning(_MISSING, method, error)
    refuse_idle(
        key
        for key in overridden(argv[1:])
        if trials and all(is_idle(flat(each.config), key) for each in trials)
    )
    store = Store(Path(WORKDIR.value, f"{STEPS.value}-steps"))
    _require_current_data(store, trials, plain)
    for trial in trials:
        if (
            store.missing(trial)
            and time.monotonic() < deadline
            and (reason := _attempt(store, trial, deadline))
        ):
            logger.warning(_MISSING, trial.name, reason)
    store.require_same_data(trials)
    if not (ranked := standings(store, trials, plain.format.target)):
        raise UserError("No method has finished: repeat the command with more --minutes, or other settings.")
    text, page = write_report(ranked, names, plain.format.target, store.path / SPLIT.value)
    print(f"{text}\n\n{len(ranked)} of {len(methods)} methods are done. The report is {page}.")


def _require_current_data(store: Store, trials: list[Trial], plain: Experiment) -> None:
    """Scores from before the data changed must not be reported as theirs."""
    known, data = store.require_same_data(trials), plain.config.data
    for name, datasets in ((data.name, plain.datasets), (data.test, plain.tested)):
        if name:
            require_copy(known, name, sources.describe(datasets)["fingerprint"], store.path)


def _attempt(store: Store, trial: Trial, deadline: float) -> UserError | None:
    """Runs the trial. Returns the reason if its method does not suit these settings."""
    try:
        Experiment(trial.config)
    except UserError as error:
        return error
    try:
        run_trials(store, [trial], deadline)
    except Diverged as error:
        return error
    return None
