"""Tests the fully trained ProtoNet on FC100 under other normalisations and another enlarging filter.

python -m benchmarks.protonet_norms --output=results/protonet-norms.csv
"""

import dataclasses
import functools
import itertools

import jax
import numpy as np
from absl import flags

from experiments.outputs import output_path, write_csv
from experiments.paper.design import FC100, MINI
from fewshot_jax.data import load_dataset
from fewshot_jax.model import Model
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.sweep import Grid, sweep

WORKDIR = flags.DEFINE_string("workdir", "results/paper-run/protonet-1shot", "The trained run.")
OUTPUT = flags.DEFINE_string("output", "protonet-norms.csv", "The CSV file to write.")

_MEASURED = 1000  # training images, for the statistics of the training set


def main(argv: list[str]) -> None:
    del argv
    output, rows = output_path(OUTPUT.value), []
    tune_process()
    model = Model.load(WORKDIR.value)
    training = load_dataset(MINI, model.encoding).split("train")
    images = training.take(np.random.default_rng(0).choice(len(training.inputs), _MEASURED, replace=False))
    measure = jax.jit(functools.partial(model.learner.backbone.measure, mask=None))
    statistics = jax.device_get(measure(model.variables["params"], images / np.float32(255))[1])
    for resample, norm in itertools.product(("lanczos", "bilinear"), ("batch", "support", "running")):
        changed = dataclasses.replace(
            model,
            encoding=dataclasses.replace(model.preprocessing, resample=resample),
            learner=dataclasses.replace(model.learner, norm=norm),
            variables=model.variables | {STATISTICS: statistics},
        )
        [row] = sweep([changed], Grid([FC100]))
        kept = ("dataset", "split", "tasks", "accuracy", "ci95")
        rows.append({"resample": resample, "norm": norm} | {column: row[column] for column in kept})
        write_csv(output, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    run(main)
