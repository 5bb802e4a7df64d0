"""What a run costs, measured on programs that are compiled already."""

import time
from collections.abc import Callable
from typing import Any

import jax

from fewshot_jax.data.episodes import Episodes
from fewshot_jax.experiment import Experiment
from fewshot_jax.learner import Learner, Variables
from fewshot_jax.training import Trainer

_LEAST_SECONDS = 0.5


def step_seconds(trainer: Trainer, most_steps: int, clock: Callable[[], float] = time.monotonic) -> float:
    states, steps = trainer.stack([trainer.init(0)]), min(trainer.steps_per_call(1), most_steps)

    def advance(steps: int) -> Any:
        nonlocal states
        *_, (states, _) = trainer.advance(states, [0], 0, steps)
        return states

    jax.block_until_ready(advance(1))
    return _seconds(lambda: advance(steps), clock) / steps


def training_seconds(experiment: Experiment) -> float:
    """Of all the steps of all stages, without compiling or validation."""
    return sum(
        stage.schedule.steps * step_seconds(trainer, stage.schedule.steps, _work_clock)
        for stage, trainer in zip(experiment.plan.stages, experiment.trainers, strict=True)
    )


def task_seconds(learner: Learner, variables: Variables, episodes: Episodes) -> float:
    """To adapt to one task and answer its queries, from the stored inputs."""
    solve = jax.jit(
        lambda variables, task: learner.solve(variables, episodes.encoding.floats(task), jax.random.key(0))
    )
    arguments = jax.device_put((variables, jax.tree.map(lambda leaf: leaf[0], episodes.tasks(0, 0, 1))))
    jax.block_until_ready(solve(*arguments))
    return _seconds(lambda: solve(*arguments), _work_clock)


def _work_clock() -> float:
    """Processor time on a CPU, where it depends little on the cores and on other programs."""
    return time.process_time() if jax.default_backend() == "cpu" else time.monotonic()


def _seconds(work: Callable[[], Any], clock: Callable[[], float]) -> float:
    start, calls = clock(), 0
    while clock() - start < _LEAST_SECONDS:
        jax.block_until_ready(work())
        calls += 1
    return (clock() - start) / calls
