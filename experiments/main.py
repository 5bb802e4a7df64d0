"""Trains a method, and tests its best checkpoint. Repeat the command to resume it.

fewshot train --config=configs/npmaml.py
fewshot train --config=configs/boil.py:paper --workdir=runs/boil --config.train.steps=2000
"""

import jax
from absl import flags

from fewshot_jax.errors import UserError
from fewshot_jax.experiment import Experiment
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run

from .config_file import load_config

CONFIG = flags.DEFINE_string(
    "config",
    None,
    "configs/METHOD.py[:PRESET], or your own FILE.py:NAME. Change any key with --config.KEY=VALUE.",
)
WORKDIR = flags.DEFINE_string(
    "workdir", None, "The run's folder. By default each config has its own in runs/."
)
COORDINATOR = flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, to train on several hosts.")
PROCESSES = flags.DEFINE_integer("processes", None, "With --coordinator: how many processes take part.", 1)
PROCESS_ID = flags.DEFINE_integer("process_id", None, "With --coordinator: this one's number, from 0.", 0)


def main(argv: list[str]) -> None:
    if CONFIG.value is None:
        raise UserError("Name a config, for example --config=configs/npmaml.py.")
    config = load_config(CONFIG.value, argv[1:])
    cluster = (COORDINATOR.value, PROCESSES.value, PROCESS_ID.value)
    tune_process(max(1, config.train.tasks_per_batch // (PROCESSES.value or 1)))
    if cluster != (None, None, None):
        if None in cluster or PROCESS_ID.value >= PROCESSES.value:  # type: ignore[operator]
            raise UserError("Several hosts need --coordinator, --processes and a --process_id below that.")
        jax.distributed.initialize(*cluster)

    experiment = Experiment(config)
    for result in experiment.run(WORKDIR.value):
        print(experiment.summary(result))


if __name__ == "__main__":
    run(main, takes_overrides=True)
