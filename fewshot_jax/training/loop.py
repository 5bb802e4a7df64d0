"""The training loop: steps, validation, checkpoints and exact resumption."""

import dataclasses
import itertools
import logging
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import flax.serialization
import jax
import numpy as np
from tqdm.auto import tqdm

from fewshot_jax.data.episodes import Episodes
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import evaluate_all
from fewshot_jax.evaluation.evaluator import Embedded
from fewshot_jax.learner import Learner, Variables
from fewshot_jax.training.curve import plot_curve
from fewshot_jax.training.interruption import deferred_signals
from fewshot_jax.training.step import Trainer, TrainState
from fewshot_jax.workdir import CURVE, Workdir, without_frozen

logger = logging.getLogger(__name__)


class Diverged(UserError):
    """The loss or its update is no longer finite."""


class Run(NamedTuple):
    """One seed, and the workdir that keeps its checkpoints."""

    seed: int
    workdir: Workdir
    earlier: Variables | None = None  # What an earlier stage trained, for `Learner.inherit`.


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long training lasts, and how often it logs and validates, in outer steps."""

    steps: int
    checkpoint_every: int = 500  # Each checkpoint is validated.
    log_every: int = 50
    validation_tasks: int = 200
    deadline: float = math.inf  # Training stops at the first checkpoint after this `time.monotonic()`.

    def pauses(self, start: int) -> list[int]:
        """The steps after `start` at which metrics reach the host."""
        periods = (self.log_every, self.checkpoint_every)
        regular = {step for period in periods for step in range(period, self.steps, period)}
        return sorted(step for step in regular | {self.steps} if step > start)


def train(trainer: Trainer, runs: Sequence[Run], schedule: Schedule, validation: Episodes | None) -> None:
    """Brings each run from its latest checkpoint to `schedule.steps`.

    Runs that stand at the same step train together in one compiled program. Without `validation`,
    the latest checkpoint counts as the best. Ctrl-C and SIGTERM take effect after a save.
    """
    by_step: dict[int, list[Run]] = {}
    for run in runs:
        run.workdir.latest.fall_back_if_damaged()
        by_step.setdefault(run.workdir.latest.step() or 0, []).append(run)
    for start, together in sorted(by_step.items()):
        if start < schedule.steps:
            _train_together(trainer, together, start, schedule, validation)


def _train_together(
    trainer: Trainer, runs: Sequence[Run], start: int, schedule: Schedule, validation: Episodes | None
) -> None:
    if start:
        logger.info("Resuming from step %d.", start)
    states = trainer.stack([_resume(trainer, run, start) for run in runs])
    seeds, pauses = [run.seed for run in runs], [start, *schedule.pauses(start)]
    frozen, embedded = trainer.learner.frozen_params, Embedded()

    progress = tqdm(total=schedule.steps, initial=start, desc="train", unit="step", disable=None)
    with deferred_signals() as interrupted, progress:
        for first, pause in itertools.pairwise(pauses):
            calls, step = [], first
            for newest, metrics in trainer.advance(states, seeds, first, pause, interrupted):
                states = newest
                _require_finite(metrics, step, runs[0].workdir)
                calls.append(metrics)
                step += len(metrics["loss"])
                progress.update(len(metrics["loss"]))
            metrics = jax.tree.map(lambda *parts: np.concatenate(parts), *calls)

            due, halt = step % schedule.checkpoint_every == 0 or step == schedule.steps, interrupted()
            validated = []
            for index, run in enumerate(runs):
                row = {name: float(values[:, index].mean()) for name, values in metrics.items()}
                if not due:
                    run.workdir.log(step, row)
                if due or halt:
                    state = jax.tree.map(lambda leaf, index=index: np.array(leaf)[index, ...], states)
                    run.workdir.freeze(state.variables, frozen)
                    if due:
                        state = _validate(trainer, run, step, state, row, schedule, validation, embedded)
                        validated.append(state)
                    # It goes last: until it is there, a restart repeats all the above.
                    trained = state._replace(variables=without_frozen(state.variables, frozen))
                    run.workdir.latest.save(step, flax.serialization.to_state_dict(trained))
            states = trainer.stack(validated) if due else states
            progress.set_postfix(loss=f"{metrics['loss'].mean():.3f}")
            if halt:
                logger.info("Step %d is saved: repeat the command to go on.", step)
            if halt or (due and time.monotonic() > schedule.deadline):
                return


def _resume(trainer: Trainer, run: Run, step: int) -> TrainState:
    state = trainer.init(run.seed)
    run.workdir.forget_metrics_after(step)
    if step:
        return flax.serialization.from_state_dict(state, run.workdir.load("latest"))
    if run.earlier is None:
        return state
    return state._replace(variables=trainer.learner.inherit(state.variables, run.earlier))


def _validate(
    trainer: Trainer,
    run: Run,
    step: int,
    state: TrainState,
    row: dict[str, float],
    schedule: Schedule,
    validation: Episodes | None,
    embedded: Embedded,
) -> TrainState:
    """Validates, logs, and keeps the best variables so far. Returns the state with the learner's choices."""
    merit, variables = float(step), state.variables
    if validation is not None:

        def fitness(tester: Learner, candidates: Sequence[Variables], tasks: int) -> np.ndarray:
            found = evaluate_all([tester], candidates, validation, tasks, run.seed, trainer.parallel)
            return np.array([validation.target.merit(scores) for [scores] in found])

        variables, tasks = trainer.learner.choose(variables, fitness), schedule.validation_tasks
        tester = trainer.learner.for_testing()
        if not set(tester.embedding_variables(variables).get("params", ())) <= set(tester.frozen_params):
            embedded = {}  # The next checkpoint's will be others.
        [[scores]] = evaluate_all(
            [tester], [variables], validation, tasks, run.seed, trainer.parallel, embedded
        )
        row = row | {f"val_{name}": estimate.mean for name, estimate in scores.items()}
        merit = validation.target.merit(scores)
    logger.info("seed %d, step %d: %s", run.seed, step, ", ".join(f"{k} {v:.4g}" for k, v in row.items()))
    run.workdir.log(step, row)
    run.workdir.write(CURVE, lambda path: plot_curve(run.workdir.metrics(), path))
    run.workdir.keep_if_best(step, without_frozen(variables, trainer.learner.frozen_params), merit)
    return state._replace(variables=variables)


def _require_finite(metrics: dict[str, np.ndarray], first: int, workdir: Workdir) -> None:
    finite = np.isfinite(np.stack(list(metrics.values()))).all(axis=(0, 2))
    if not finite.all():
        saved = workdir.latest.step()
        kept = f"the checkpoint of step {saved} is kept" if saved else "nothing was saved yet"
        raise Diverged(
            f"The loss or its update is not finite at step {first + finite.argmin() + 1}, and {kept}: "
            "lower train.learning_rate or method.rate, in a new workdir."
        )
