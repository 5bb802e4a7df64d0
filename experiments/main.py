"""Trains a method, and tests its best checkpoint. Repeat the command to resume it.

fewshot train --config=configs/npmaml.py
fewshot train --config=configs/boil.py:paper --workdir=runs/boil --config.train.steps=2000
"""

import jax
from absl import flags

from experiments.command import run
from experiments.config_file import load_config
from fewshot_jax.errors import UserError
from fewshot_jax.experiment import Experiment
from fewshot_jax.runtime import tune_process

CONFIG = flags.DEFINE_string(
    "config", None, "configs/METHOD.py[:PRESET]. Change any key with --config.KEY=VALUE."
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

    for result in Experiment(config).run(WORKDIR.value):
        shape, score = (
            ("", "MSE {mse:.4g} ± {ci95:.2g}")
            if "mse" in result
            else ("{ways}-way ", "{accuracy:.2f} ± {ci95:.2f}%")
        )
        line = (
            "{method} on {dataset}, "
            + shape
            + "{shots}-shot, seed {seed}: "
            + score
            + " over {tasks} test tasks"
        )
        print(line.format(**result), "(transductive)" if result["transductive"] else "(not transductive)")


if __name__ == "__main__":
    run(main, takes_overrides=True)
