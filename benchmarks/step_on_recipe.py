"""Does NP-MAML's step add anything to good features? Repeat the command to go on.

NP-MAML and ProtoNet start from the conv4 recipe's backbone. Short runs choose the form of each on validation
classes, and those two are trained for longer and tested.

python -m benchmarks.step_on_recipe --workdir=runs/step --output=results/step-on-recipe.csv
"""

from collections.abc import Iterator
from typing import Any

from absl import flags

from experiments.outputs import output_path, write_csv
from experiments.paper.design import MINI
from fewshot_jax.config import Settings, base_config
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.study import Cell, Store, Trial, run_trials

WORKDIR = flags.DEFINE_string("workdir", "runs/step", "Holds the runs and their scores.")
OUTPUT = flags.DEFINE_string("output", "step-on-recipe.csv", "The CSV file to write.")

_SHORT, _LONG = 400, 3000

_SHARED = {
    "data.name": MINI,
    "pretrain.workdir": "meta-baseline-mini-imagenet",
    "model.filters": 64,
    "model.norm": "running",
    "augment.crop": True,
    "augment.flip": True,
    "method.squared": False,
    "train.learning_rate": 3e-4,
    "train.decay": "cosine",
    "eval.validation_tasks": 200,
}
_SCALED = {"method.length": 10.0}
_SUPPORT = {"model.norm": "support"}
_MIRROR = {"model.mirror": True}
_PENULT = {**_SCALED, "method.adapts": "penult"}
_FORMS: dict[str, dict[str, Settings]] = {
    "protonet": {"scaled": _SCALED, "plain": {}, "support": _SCALED | _SUPPORT, "mirror": _SCALED | _MIRROR},
    "npmaml": {
        "penult-0.3": {**_PENULT, "method.radius": 0.3},
        "penult-1": {**_PENULT, "method.radius": 1.0},
        "penult-entropy": {**_PENULT, "method.radius": 0.3, "method.inner_loss": "cross_entropy"},
        "penult-after": {**_PENULT, "method.radius": 0.3, "method.prototypes": "after"},
        "body-0.1": {**_SCALED, "method.radius": 0.1},
        "plain": {"method.adapts": "penult", "method.radius": 0.3},
        "support": {**_SCALED, **_SUPPORT, "method.radius": 0.3},
        "penult-0.03": {**_PENULT, "method.radius": 0.03},
        "norms": {**_SCALED, "method.adapts": "*/scale,*/shift", "method.radius": 0.05},
        "learned": {**_PENULT, "method.rates": "weight", "method.rate": 0.001, "method.radius": 0.3},
        "penult-0.03-mirror": {**_PENULT, **_MIRROR, "method.radius": 0.03},
    },
}


def stages(store: Store) -> Iterator[list[Trial]]:
    """The short runs, and then, once those are finished, the long ones."""
    validation = [Cell(MINI, "val", 5, 1, "prototype", 0, 10, 500)]
    short = {
        (method, form): _trial(f"{method}-{form}", method, _SHORT, settings, validation)
        for method, forms in _FORMS.items()
        for form, settings in forms.items()
    }
    yield list(short.values())

    def merit(trial: Trial) -> float:
        found = store.estimate([trial], trial.cells[-1])
        return found.mean if found else 0

    tests = [
        Cell(dataset, "test", 5, shots, "prototype", 0, 15, 600)
        for dataset in (MINI, "fc100")
        for shots in (1, 5)
    ]
    best = {
        method: max(forms, key=lambda form: merit(short[method, form])) for method, forms in _FORMS.items()
    }
    yield [
        _trial(f"{method}-{form}-long", method, _LONG, _FORMS[method][form], validation + tests)
        for method, form in best.items()
    ]


def _trial(name: str, method: str, steps: int, settings: Settings, cells: list[Cell]) -> Trial:
    config = base_config(method)
    length = {"train.steps": steps, "train.decay_steps": steps, "train.checkpoint_every": min(steps, 500)}
    config.update_from_flattened_dict({**_SHARED, **length, **settings})
    stepped = [cell._replace(steps=1) for cell in cells] if method == "npmaml" else []
    return Trial(name, config, (*cells, *stepped))


def rows_of(store: Store, trials: list[Trial]) -> Iterator[dict[str, Any]]:
    """Each cell, with its paired gains over no step and over the first trial, which is a ProtoNet."""
    for trial, cell in [(each, cell) for each in trials for cell in each.cells]:
        if found := store.estimate([trial], cell):
            row = {"run": trial.name, "train_steps": trial.config.train.steps}
            row |= {key: getattr(cell, key) for key in ("dataset", "split", "shots", "steps", "tasks")}
            plain, first = (store.estimate([each], cell._replace(steps=0)) for each in (trial, trials[0]))
            assert plain and first
            for name, estimate in {"accuracy": found, "step": found - plain, "lead": found - first}.items():
                interval = "ci95" if name == "accuracy" else f"{name}_ci95"
                row |= {name: f"{estimate.mean:.2f}", interval: f"{estimate.ci95:.2f}"}
            yield row


def main(argv: list[str]) -> None:
    del argv
    output, store, rows = output_path(OUTPUT.value), Store(WORKDIR.value), list[dict[str, Any]]()
    tune_process(1)
    for trials in stages(store):
        run_trials(store, trials)
        rows += rows_of(store, trials)
        write_csv(output, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    run(main)
