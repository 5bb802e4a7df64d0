"""Checks that a GPU computes what the CPU does: every method, and every kind of input, target and head.

python -m benchmarks.gpu    # writes results/gpu-checks.csv

Without a GPU, it compares the CPU's two ways of batching tasks, and writes nothing.
"""

import functools
import multiprocessing
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from sklearn.datasets import load_digits

from experiments.outputs import write_csv
from fewshot_jax import Composed, from_features, heads
from fewshot_jax.config.files import read_config
from fewshot_jax.data import Dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.loading import name_of
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.evaluation import evaluate
from fewshot_jax.experiment import Experiment
from fewshot_jax.methods import METHODS
from fewshot_jax.nets import Backbone
from fewshot_jax.runtime.command import run
from fewshot_jax.runtime.parallel import Parallel

CASES = flags.DEFINE_string("cases", "", "Check only the cases whose names match, and write nothing.")
PROCESSES = flags.DEFINE_integer("processes", max(1, (os.cpu_count() or 1) // 2), "For each device.", 1)

# Rounding flips a few ReLUs and pooling winners, and inner steps magnify that.
_TOLERANCES = {"loss": 0.01, "gradient_norm": 0.05, "test_loss": 0.01}
_TEST_TASKS, _HEAD_TASKS = 4, 50

Figures = dict[str, list[float]]


@functools.cache
def _digits(*shape: int) -> Dataset:
    """scikit-learn's digits as vectors or signals, with at least three classes in each split."""
    inputs, labels = load_digits(return_X_y=True)
    splits = np.array(["train", "val", "test"])[labels % 3]
    return from_features(inputs.reshape(-1, *shape), labels, splits=splits)


def _training(name: str, changes: dict[str, Any], batching: str) -> Figures:
    """One step of each stage from the same weights, and a test of those weights, without TF32."""
    config, changes = read_config(name), changes | {"train.batching": batching}
    if shape := changes.pop("digits", None):
        changes |= {"data.name": name_of(_digits(*shape)), "task.ways": 3}
    config.update_from_flattened_dict(changes)
    found: Figures = {figure: [] for figure in _TOLERANCES}
    with jax.default_matmul_precision("highest"):
        experiment = Experiment(config)
        for trainer in experiment.trainers:
            state = trainer.init(0)
            [(_, metrics)] = trainer.advance(trainer.stack([state]), [0], 0, 1)
            for figure in ("loss", "gradient_norm"):
                found[figure].append(metrics[figure].item())
        assert experiment.test is not None
        scores = evaluate(trainer.learner, state.variables, experiment.test, _TEST_TASKS, 0, trainer.parallel)
    return found | {"test_loss": scores["loss"].per_task.tolist()}


def _head(name: str, batching: str) -> Figures:
    """In the device's own precision, which a head must not depend on."""
    learner = Composed(Backbone.of(), heads.UNTRAINED[name])
    episodes = Episodes(_digits(64), "test", Fixed(3, 5, 15))
    variables = learner.init(jax.random.key(0), episodes.blank())
    scores = evaluate(learner, variables, episodes, _HEAD_TASKS, 0, Parallel.create(batching))
    return {"test_loss": scores["loss"].per_task.tolist()}


def cases() -> dict[str, Callable[[str], Figures]]:
    augmented = {f"augment.{name}": True for name in ("crop", "flip", "colour")}
    variants: dict[str, tuple[str, dict[str, Any]]] = {
        "real targets": ("maml:sinusoid", {}),
        "vectors": ("npmaml", {"digits": (64,)}),
        "signals": ("npmaml", {"digits": (32, 2)}),
        "resnet12": ("npmaml", {"model.backbone": "resnet12"}),
        "augmentation": ("protonet", augmented),
        "variable episodes": ("npmaml", {"task.variable": True}),
    }
    trained = {name: (name, dict[str, Any]()) for name in METHODS} | variants
    return {name: functools.partial(_training, *each) for name, each in trained.items()} | {
        f"{name} head": functools.partial(_head, name) for name in heads.UNTRAINED
    }


def _pool(platforms: str | None) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(PROCESSES.value, context, _use, (platforms,))


def _use(platforms: str | None) -> None:
    jax.config.update("jax_platforms", platforms)


def _row(name: str, *sides: Future[Figures]) -> dict[str, Any]:
    """The largest relative difference in each figure."""
    if error := sides[0].exception() or sides[1].exception():
        print(f"{name}: {error!r}", file=sys.stderr)
        return {"case": name, **dict.fromkeys(_TOLERANCES, ""), "agrees": False}
    expected, found = (side.result() for side in sides)
    differences = {
        figure: np.abs(np.subtract(found[figure], values)).max() / max(np.abs(values).max(), 1e-6)
        for figure, values in expected.items()
    }
    shown = {figure: f"{differences[figure]:.1e}" if figure in differences else "" for figure in _TOLERANCES}
    return {
        "case": name,
        **shown,
        "agrees": all(differences[each] < _TOLERANCES[each] for each in differences),
    }


def main(argv: list[str]) -> None:
    del argv
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The processes share the GPU.
    chosen, rows = {name: case for name, case in cases().items() if re.search(CASES.value, name)}, []
    with _pool("cpu") as cpu, _pool(None) as other:
        sides = {
            name: (cpu.submit(case, "loop"), other.submit(case, "vmap")) for name, case in chosen.items()
        }
        for name, futures in sides.items():
            rows.append(_row(name, *futures))
            print(*rows[-1].values(), flush=True)
    if jax.default_backend() == "gpu" and not CASES.value:
        path = Path(__file__).parents[1] / "results/gpu-checks.csv"
        write_csv(path, list(rows[0]), (row.values() for row in rows))
    if failed := [row["case"] for row in rows if not row["agrees"]]:
        sys.exit(f"These differ: {', '.join(failed)}.")
    print(f"All {len(rows)} cases agree on {jax.devices()[0].device_kind}.")


if __name__ == "__main__":
    run(main)
