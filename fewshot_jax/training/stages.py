"""Pretraining: a first run of the same loop, whose backbone the run itself starts from."""

import logging
from collections.abc import Sequence

from jax.experimental import multihost_utils

from fewshot_jax.data.episodes import Episodes
from fewshot_jax.training.loop import Run, Schedule, train
from fewshot_jax.training.step import Trainer

logger = logging.getLogger(__name__)


def set_aside_shortened(runs: Sequence[Run], steps: int) -> None:
    """A run that began from less pretraining begins again, to end as one that was never shortened."""
    done = [run.workdir.latest.step() and run.workdir.pretraining.latest.step() for run in runs]
    multihost_utils.sync_global_devices("pretraining checked")
    for run, shorter in zip(runs, done, strict=True):
        if shorter and shorter < steps:
            name = f"after-{shorter}-pretraining-steps"
            logger.warning("Pretraining goes on, so what was trained after it moves to %s.", name)
            run.workdir.set_aside(name)
    multihost_utils.sync_global_devices("shortened runs moved")


def pretrain(
    trainer: Trainer, runs: Sequence[Run], schedule: Schedule, validation: Episodes | None
) -> list[Run] | None:
    """The runs with their pretrained variables, or None if the deadline came first."""
    if not (waiting := [run for run in runs if not run.workdir.latest.step()]):
        return list(runs)
    for run in waiting:
        run.workdir.pretraining.path.mkdir(exist_ok=True)
    logger.info("Pretraining for %d steps.", schedule.steps)
    stages = {run.seed: run._replace(workdir=run.workdir.pretraining) for run in waiting}
    train(trainer, list(stages.values()), schedule, validation)
    multihost_utils.sync_global_devices("pretraining saved")
    if any(stage.workdir.latest.step() != schedule.steps for stage in stages.values()):
        return None
    return [
        run._replace(earlier=run.workdir.pretraining.variables("latest")[0]) if run.seed in stages else run
        for run in runs
    ]
