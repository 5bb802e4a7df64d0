"""Chooses the conv4 recipe for miniImageNet, and NP-MAML's form on its backbone, on validation classes.

python -m benchmarks.recipe --workdir=runs/recipe --output=results/recipe.csv

It takes about 120,000 steps at 84 pixels. Repeat the command to go on.
Only the chosen runs meet test classes.
"""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from absl import flags

from experiments.command import run
from experiments.outputs import output_path, write_csv
from experiments.paper.design import FC100, MINI
from fewshot_jax.build import build_learner
from fewshot_jax.config import Settings, base_config
from fewshot_jax.methods.composed import NORMS
from fewshot_jax.runtime import tune_process
from fewshot_jax.study import Cell, Store, Trial, run_trials

WORKDIR = flags.DEFINE_string("workdir", "runs/recipe", "Holds the runs and their scores.")
OUTPUT = flags.DEFINE_string("output", "recipe.csv", "The CSV file to write.")

_QUERIES, _TASKS = 15, 2000

_SHARED = {
    "data.name": MINI,
    "model.filters": 64,
    "model.norm": "running",
    "augment.crop": True,
    "augment.flip": True,
    "train.decay": "cosine",
    "train.log_every": 250,
    "task.queries": _QUERIES,
}
_CLASSIFIER = {
    "train.objective": "classes",
    "train.tasks_per_batch": 1,
    "classes.batch": 128,
    "classes.centred": False,
    "train.learning_rate": 5e-3,
    "train.weight_decay": 0.05,
}
_CLASSIFIER_CHANGES: dict[str, Settings] = {
    "colour": {"augment.colour": True},
    "cosine": {"classes.cosine": 10.0, "classes.centred": True},
    "rotation": {"classes.rotation": 1.0},
    "decay": {"train.weight_decay": 0.25},
}
_EPISODES = {
    "model.mirror": True,
    "task.ways": 16,
    "task.shots": 3,
    "task.queries": 5,
    "train.tasks_per_batch": 1,
    "train.learning_rate": 3e-4,
    "eval.validation_tasks": 100,
}
_SECOND_STAGES: dict[str, tuple[str, Settings]] = {
    "meta_baseline": ("meta_baseline", {}),
    "meta_baseline-fast": ("meta_baseline", {"train.learning_rate": 2e-3}),
    "meta_baseline-1shot": ("meta_baseline", {"task.shots": 1, "task.queries": 7}),
    "meta_qda": ("meta_qda", {"train.learning_rate": 1e-3}),
    "meta_qda-body": ("meta_qda", {"method.fixed_body": False}),
}
_LEARNED = {"method.rates": "tensor", "method.rate": 0.05}
_CROSS_ENTROPY = _LEARNED | {"method.inner_loss": "cross_entropy"}
_FORMS: dict[str, dict[str, Settings]] = {
    "running": {
        "repulsion": _LEARNED,
        "cross_entropy": _CROSS_ENTROPY,
        "repulsion-penult": _LEARNED | {"method.adapts": "penult", "method.prototypes": "after"},
    },
    "support": {"repulsion": _LEARNED},
    "batch": {"paper": {}, "repulsion": _LEARNED},
}


def stages(folder: Path) -> Iterator[list[Trial]]:
    """Each stage's runs. Finish them before taking the next stage, which depends on their scores."""

    def merit(trial: Trial) -> float:
        store, steps = Store(folder), build_learner(trial.config).steps
        found = [store.estimate([trial], cell) for cell in trial.cells if cell.steps == steps]
        return sum(each.mean for each in found if each)

    def start(trial: Trial) -> Settings:
        return {"pretrain.workdir": str(Store(folder).workdir(trial).path)}

    plain = _trial("classifier", "simple_shot", 10_000, _CLASSIFIER)
    changed = {
        name: _trial(f"classifier-{name}", "simple_shot", 10_000, {**_CLASSIFIER, **change})
        for name, change in _CLASSIFIER_CHANGES.items()
    }
    yield [plain, *changed.values()]

    gains = [_CLASSIFIER_CHANGES[name] for name, trial in changed.items() if merit(trial) > merit(plain)]
    kept = {key: value for change in gains for key, value in change.items()}
    long = _trial("classifier-long", "simple_shot", 40_000, _CLASSIFIER | kept)
    yield [long]

    first = max([plain, *changed.values(), long], key=merit)
    seconds = [
        _trial(name, method, 4000, {**_EPISODES, **start(first), **settings})
        for name, (method, settings) in _SECOND_STAGES.items()
    ]
    yield seconds

    recipe = max(seconds, key=merit)
    forms, baselines = {}, []
    for norm in NORMS:
        shared = {**start(recipe), "model.norm": norm, "train.learning_rate": 3e-4}
        baselines.append(
            _trial(f"protonet-{norm}", "protonet", 2000, shared | {"method.squared": False}, (1,))
        )
        forms[norm] = [
            _trial(f"npmaml-{norm}-{name}", "npmaml", 2000, {**shared, **settings}, (1,))
            for name, settings in _FORMS[norm].items()
        ]
    yield [*baselines, *itertools.chain(*forms.values())]

    yield [
        _on_test(trial) for trial in (recipe, *baselines, *(max(each, key=merit) for each in forms.values()))
    ]


def _trial(name: str, method: str, steps: int, settings: Settings, shots: Iterable[int] = (1, 5)) -> Trial:
    config = base_config(method)
    length = {"train.steps": steps, "train.decay_steps": steps, "train.checkpoint_every": steps // 4}
    config.update_from_flattened_dict({**_SHARED, **length, **settings})
    learner = build_learner(config)
    cells = [
        Cell(MINI, "val", 5, count, learner.head.name, inner_steps, _QUERIES, _TASKS)
        for count in shots
        for inner_steps in sorted({0, learner.steps})
    ]
    return Trial(name, config, tuple(cells))


def _on_test(trial: Trial) -> Trial:
    cells = [cell._replace(dataset=name, split="test") for name in (MINI, FC100) for cell in trial.cells]
    return Trial(trial.name, trial.config, tuple(cells))


def main(argv: list[str]) -> None:
    del argv
    output, store, rows = output_path(OUTPUT.value), Store(WORKDIR.value), []
    tune_process(1)
    for trials in stages(store.path):
        run_trials(store, trials)
        for trial, cell in [(each, cell) for each in trials for cell in each.cells]:
            if found := store.estimate([trial], cell):
                settings = {
                    key: getattr(cell, key) for key in ("dataset", "split", "shots", "steps", "tasks")
                }
                figures = {"accuracy": f"{found.mean:.2f}", "ci95": f"{found.ci95:.2f}"}
                rows.append({"run": trial.name, "train_steps": trial.config.train.steps} | settings | figures)
        write_csv(output, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    run(main)
