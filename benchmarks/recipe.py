"""Chooses the conv4 recipe for miniImageNet on validation classes. Repeat the command to go on.

python -m benchmarks.recipe --workdir=runs/recipe --output=results/recipe.csv    # 110,000 steps at 84 pixels
"""

from collections.abc import Iterator
from pathlib import Path

from absl import flags

from experiments.outputs import output_path, write_csv
from experiments.paper.design import MINI
from fewshot_jax.config import Settings, base_config
from fewshot_jax.config.build import build_learner
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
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


def stages(folder: Path) -> Iterator[list[Trial]]:
    """Each stage's runs. Finish them before taking the next stage, which depends on their scores."""

    def merit(trial: Trial) -> float:
        found = [Store(folder).estimate([trial], cell) for cell in trial.cells]
        return sum(each.mean for each in found if each)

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
    start = {"pretrain.workdir": str(Store(folder).workdir(first).path)}
    yield [
        _trial(name, method, 4000, {**_EPISODES, **start, **settings})
        for name, (method, settings) in _SECOND_STAGES.items()
    ]


def _trial(name: str, method: str, steps: int, settings: Settings) -> Trial:
    config = base_config(method)
    length = {"train.steps": steps, "train.decay_steps": steps, "train.checkpoint_every": steps // 4}
    config.update_from_flattened_dict({**_SHARED, **length, **settings})
    head = build_learner(config).head.name
    return Trial(
        name, config, tuple(Cell(MINI, "val", 5, shots, head, 0, _QUERIES, _TASKS) for shots in (1, 5))
    )


def main(argv: list[str]) -> None:
    del argv
    output, store, rows = output_path(OUTPUT.value), Store(WORKDIR.value), []
    tune_process(1)
    for trials in stages(store.path):
        run_trials(store, trials)
        for trial, cell in [(each, cell) for each in trials for cell in each.cells]:
            if found := store.estimate([trial], cell):
                settings = {key: getattr(cell, key) for key in ("dataset", "split", "shots", "tasks")}
                figures = {"accuracy": f"{found.mean:.2f}", "ci95": f"{found.ci95:.2f}"}
                rows.append({"run": trial.name, "train_steps": trial.config.train.steps} | settings | figures)
        write_csv(output, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    run(main)
