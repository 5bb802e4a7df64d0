"""Compares the ways to adapt a pretrained backbone's last block, on a few paired validation tasks.

python -m benchmarks.adapters --output=results/predict-adapters.csv
"""

import dataclasses

import numpy as np
from absl import flags
from tabulate import tabulate

from benchmarks.features import Sample, sampled
from experiments.outputs import output_path, write_csv
from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.evaluation import evaluate_all
from fewshot_jax.evaluation.evaluator import Embedded
from fewshot_jax.model import DEFAULT, Model
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run

MODEL = flags.DEFINE_string("model", DEFAULT, "The pretrained backbone.")
DATASETS = flags.DEFINE_list("datasets", "omniglot,cifar_fs", "Prepared benchmarks.")
METHODS = flags.DEFINE_list("methods", "nil,lda,finetune,tsa,fit", "Leads are over the first.")
STEPS = flags.DEFINE_integer("steps", None, "Inner steps, in place of each adapter's own.", 1)
TASKS = flags.DEFINE_integer("tasks", 20, "5-way 5-shot tasks, with 10 queries per class.", 2)
SIZE = flags.DEFINE_integer("image_size", 112, "Pixels.", 16)
OUTPUT = flags.DEFINE_string("output", None, "A CSV file to write.")


def main(argv: list[str]) -> None:
    del argv
    output, rows = OUTPUT.value and output_path(OUTPUT.value), []
    tune_process()
    model = Model.load(MODEL.value)
    reader = Embedder(None, {}, dataclasses.replace(model.preprocessing, size=SIZE.value))
    for name in DATASETS.value:
        episodes = Episodes(sampled(Sample(name, "val", 15, 16), reader), "val", Fixed(5, 5, 10))
        embedded: Embedded = {}
        accuracies = []
        for method in METHODS.value:
            learner = model.using(method).learner
            learner = learner.for_testing(steps=STEPS.value if learner.adapts else None)
            [[scores]] = evaluate_all([learner], [model.variables], episodes, TASKS.value, embedded=embedded)
            accuracies.append(accuracy := scores["accuracy"])
            lead = accuracy - accuracies[0]
            percents = np.round(100 * np.array([accuracy.mean, accuracy.ci95, lead.mean, lead.ci95]), 1)
            cell = {"dataset": name, "method": method, "steps": learner.steps, "tasks": TASKS.value}
            rows.append(cell | dict(zip(("accuracy", "ci95", "lead", "lead_ci95"), percents, strict=True)))
    print(tabulate(rows, "keys"))
    if output:
        write_csv(output, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    run(main)
