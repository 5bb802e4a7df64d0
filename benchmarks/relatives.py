"""Times each gradient-based method beside its nearest relative, and sizes its memory at two loop lengths.

python -m benchmarks.relatives --output=results/relatives.csv
"""

import functools
import importlib
import statistics
import time
from typing import Any

import jax
from absl import flags
from tabulate import tabulate

from experiments.outputs import output_path, write_csv
from fewshot_jax.experiment import Experiment
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.training import Trainer

OUTPUT = flags.DEFINE_string("output", None, "A CSV file to write.")
METHODS = flags.DEFINE_list("methods", [], "Only these.")

RELATIVES = {
    **dict.fromkeys(("fomaml", "imaml", "es_maml", "meta_sgd", "meta_curvature", "meta_md"), "maml"),
    **dict.fromkeys(("camel", "maml_plus_plus", "proto_maml", "mmaml"), "maml"),
    **dict.fromkeys(
        ("reptile", "forward_mode", "evograd", "hyperdistill", "sparse_maml", "meta_lstm"), "fomaml"
    ),
    "leo": "anil",
}
SIZED = ("maml", "fomaml", "reptile", "imaml", "forward_mode", "es_maml", "evograd", "hyperdistill")
_ROUNDS, _TIMED_STEPS, _LENGTHS = 3, 10, (10, 100)


@functools.cache
def _experiment(method: str, *changes: tuple[str, Any]) -> Experiment:
    config = importlib.import_module(f"configs.{method}").get_config()
    config.update_from_flattened_dict(dict(changes))
    return Experiment(config)


def _milliseconds(*trainers: Trainer) -> list[float]:
    """The median time of a training step for each, which take turns."""
    states = [trainer.stack([trainer.init(0)]) for trainer in trainers]
    times: list[list[float]] = [[] for _ in trainers]
    for _ in range(1 + _ROUNDS):  # The first round compiles.
        for index, trainer in enumerate(trainers):
            start = time.perf_counter()
            states[index] = list(trainer.advance(states[index], [0], 0, _TIMED_STEPS))[-1][0]
            times[index].append((time.perf_counter() - start) * 1000 / _TIMED_STEPS)
    return [statistics.median(each[1:]) for each in times]


def _scratch_mib(method: str, steps: int) -> float:
    """The working memory that XLA reserves for one task's meta-gradient."""
    trainer = _experiment(method, ("method.steps", steps), ("model.conv", "plain")).trainer
    task, key = trainer.episodes.encoding.floats(trainer.episodes.blank()), jax.random.key(0)
    variables = jax.eval_shape(trainer.learner.init, key, task)
    gradient = jax.grad(
        lambda params, rest, task: trainer.learner.loss(rest | {"params": params}, task, key)[0]
    )
    memory = jax.jit(gradient).lower(variables["params"], variables, task).compile().memory_analysis()
    assert memory is not None
    return memory.temp_size_in_bytes / 2**20


def main(argv: list[str]) -> None:
    del argv
    output = OUTPUT.value and output_path(OUTPUT.value)
    tune_process(4)
    rows = []
    for method in METHODS.value or ["maml", *RELATIVES]:
        own, relative = _experiment(method), RELATIVES.get(method, "fomaml")
        steps = own.learner.inner_steps
        same = (("method.steps", steps), ("model.filters", own.config.model.filters))
        ours, theirs = _milliseconds(own.trainer, _experiment(relative, *same).trainer)
        memory = [f"{_scratch_mib(method, length):.1f}" if method in SIZED else "" for length in _LENGTHS]
        rows.append(
            [method, relative, steps, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}", *memory]
        )
    header = ["method", "relative", "inner_steps", "step_ms", "relative_ms", "ratio"]
    header += [f"mib_at_{length}_steps" for length in _LENGTHS]
    print(tabulate(rows, header))
    if output:
        write_csv(output, header, rows)


if __name__ == "__main__":
    run(main)
