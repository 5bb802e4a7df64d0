"""Chooses `lda`'s shrinkage and the calibration on validation classes, or tests the default method.

python -m benchmarks.choose_default --split=val     # copy the choices that it prints into the library,
python -m benchmarks.choose_default --split=test    # and only then run this
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
from absl import flags

from benchmarks import features, results
from fewshot_jax import heads
from fewshot_jax.classifier.review import review
from fewshot_jax.data import Dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed, Pool
from fewshot_jax.evaluation import evaluate_all
from fewshot_jax.learner import Learner, Variables
from fewshot_jax.learners.calibrated import Calibrated, TemperaturePrior
from fewshot_jax.methods import Composed
from fewshot_jax.model import DEFAULT, Model
from fewshot_jax.nets import Backbone
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.targets.reliability import Reliability
from fewshot_jax.task import Examples, Task

SPLIT = flags.DEFINE_enum("split", "val", ["val", "test"], "Which classes.")
MODEL = flags.DEFINE_string("model", DEFAULT, "The pretrained backbone.")

Row = dict[str, Any]

_RESULTS = Path(__file__).parents[1] / "results"
_NO_WEIGHTS: Variables = {"params": {"head": {}}, "statistics": {}}
_VALIDATION_TASKS, _TEST_TASKS = 300, 400
_CANDIDATES = (
    heads.Prototypes(),
    heads.Cosine(),
    *(heads.Logistic(c) for c in (1.0, 10.0)),
    *(heads.ShrinkageLDA(whitening) for whitening in (0.0, 10.0, 30.0, 100.0)),
)
_WIDTH, _UNSUITED = 0.25, (0.0, 0.25, 0.5, 0.75, 0.9)
_THRESHOLDS = (0.5, 0.8, 0.9)


@dataclasses.dataclass(frozen=True)
class Uneven(Fixed):
    """Five classes with 1, 1, 3, 5 and 10 examples."""

    def draw(self, key: jax.Array, classes: Pool, largest_class: int) -> Task:
        task = super().draw(key, classes, largest_class)
        member = task.support.membership
        mask = (member & (member.cumsum(axis=0) <= np.array([1, 1, 3, 5, 10]))).any(axis=1)
        return Task(dataclasses.replace(task.support, mask=mask), task.query)


@dataclasses.dataclass(frozen=True)
class Confused(Fixed):
    """Classes that overlap: a random share of a task's images, queries included, change places."""

    def draw(self, key: jax.Array, classes: Pool, largest_class: int) -> Task:
        task, rows_key, share_key, order_key = (
            super().draw(key, classes, largest_class),
            *jax.random.split(jax.random.fold_in(key, 3), 3),
        )
        rows = task.pooled().inputs
        moves = jax.random.uniform(rows_key, rows.shape) < jax.random.uniform(share_key)
        places = jnp.argsort(~moves, stable=True)
        shuffled = jnp.argsort(jnp.where(moves, jax.random.uniform(order_key, rows.shape), 2), stable=True)
        return task.with_inputs(*jnp.split(rows.at[places].set(rows[shuffled]), [len(task.support.inputs)]))


_HELD_OUT_SHAPES = {
    f"{shots}, {ways} ways{', confused' * (kind is Confused)}": kind(ways, shots, 5)
    for kind, ways, shots in itertools.product((Fixed, Confused), (2, 5), (2, 5, 10))
}
_SHAPES = {"1": Fixed(5, 1, 15), "5": Fixed(5, 5, 15), "1-10": Uneven(5, 10, 10)}


@dataclasses.dataclass(frozen=True)
class Centroids(heads.Prototypes):
    """It reads the features without their second view."""

    second_view: int = 0

    def read(self, outputs: jax.Array) -> jax.Array:
        return outputs[:, : -self.second_view or None]


def on_features(head: heads.Head) -> Composed:
    return Composed(Backbone.of(), head)


def compare(
    learners: dict[str, Learner],
    datasets: Sequence[Dataset],
    split: str,
    tasks: int,
    shapes: dict[str, Fixed] = _SHAPES,
) -> Iterator[Row]:
    """Each learner on the same episodes. Its lead is the paired difference from the first."""
    for dataset, (shots, shape) in itertools.product(datasets, shapes.items()):
        episodes = Episodes(dataset, split, shape)
        [scores] = evaluate_all(list(learners.values()), [_NO_WEIGHTS], episodes, tasks, report=True)
        for name, score in zip(learners, scores, strict=True):
            lead = score["accuracy"] - scores[0]["accuracy"]
            reliability = Reliability.pooled(score["bins"].per_task)
            percents = (score["accuracy"].mean, score["accuracy"].ci95, lead.mean, lead.ci95)
            yield {
                "dataset": dataset.name,
                "shots": shots,
                "tasks": tasks,
                "head": name,
                **dict(
                    zip(
                        ("accuracy", "ci95", "lead", "lead_ci95"),
                        np.round(100 * np.array(percents), 2),
                        strict=True,
                    )
                ),
                "nll": round(score["loss"].mean, 4),
                "ece": round(reliability.ece, 4),
                "confidence": round(100 * reliability.mean_confidence, 2),
            }


def fit_prior(head: heads.Head, datasets: Sequence[Dataset]) -> TemperaturePrior:
    """The gap and power with the least cross-entropy at 1 and 5 shots."""

    @jax.jit
    @jax.vmap
    def measure(task: Task) -> tuple[jax.Array, jax.Array]:
        """The queries' logits at a gap of 1, less those of their own classes, and the odds."""
        fitted = head.fit({}, task.support)
        flat, linear = (
            TemperaturePrior(1, power, 0).scale(task.support, head.apply(fitted, task.support.inputs))
            for power in (0, 1)
        )
        logits = flat * head.apply(fitted, task.query.inputs)
        return logits - logits.sum(axis=1, where=task.query.membership, keepdims=True), linear / flat

    drawn = (
        Episodes(each, "val", _SHAPES[shots]).tasks(0, 0, _VALIDATION_TASKS)
        for each in datasets
        for shots in "15"
    )
    logits, odds = (np.concatenate(parts, dtype=float) for parts in zip(*map(measure, drawn), strict=True))

    def loss(point: np.ndarray) -> float:
        return scipy.special.logsumexp(point[0] * odds[:, None, None] ** point[1] * logits, axis=-1).mean()

    gap, power = scipy.optimize.minimize(loss, [10, 0], method="Nelder-Mead", options={"xatol": 0.005}).x
    return TemperaturePrior(round(float(gap), 1), round(float(power), 2), _WIDTH)


def safeguards(learner: Calibrated, datasets: Sequence[Dataset]) -> Iterator[Row]:
    """At 5 ways and 5 shots: how often a wrong label is named, and how often a threshold abstains."""

    @jax.jit
    def solve(support: Examples, queries: jax.Array) -> Any:
        adapted, held_out = learner.adapt_and_judge(_NO_WEIGHTS, support, jax.random.key(0))
        return held_out, jax.nn.softmax(learner.predict(adapted, queries)).max(axis=1)

    for dataset in datasets:
        tasks, found = Episodes(dataset, "val", Fixed(6, 5, 10)).tasks(0, 0, _VALIDATION_TASKS), []
        for index in range(_VALIDATION_TASKS):
            task = jax.tree.map(lambda leaf, index=index: leaf[index], tasks)
            inputs, targets = (
                each[task.support.targets < 5] for each in (task.support.inputs, task.support.targets)
            )
            wrong, is_known = np.append((targets[0] + 1) % 5, targets[1:]), task.query.targets < 5
            held_out, confidence = jax.device_get(solve(Examples(inputs, targets, ways=5), task.query.inputs))
            spoiled, _ = jax.device_get(
                solve(Examples(inputs, jnp.asarray(wrong), ways=5), task.query.inputs)
            )
            classes, rows = list(range(5)), np.arange(len(targets))
            suspects = review(spoiled, wrong, classes, rows).suspects
            shares = {
                "wrong_label_named": any(suspect.row == 0 for suspect in suspects),
                "right_label_named": len(review(held_out, targets, classes, rows).suspects) / len(targets),
            }
            for threshold in _THRESHOLDS:
                shares[f"known_below_{threshold}"] = (confidence[is_known] < threshold).mean()
                shares[f"unknown_below_{threshold}"] = (confidence[~is_known] < threshold).mean()
            found.append(shares)
        yield {"dataset": dataset.name} | {
            key: round(100 * np.mean([each[key] for each in found]), 1) for key in found[0]
        }


def choose(datasets: Sequence[Dataset]) -> list[Row]:
    def best(rows: list[Row], column: str, sign: int) -> str:
        return max(
            {row["head"]: None for row in rows},
            key=lambda name: sum(sign * row[column] for row in rows if row["head"] == name),
        )

    candidates = {repr(head): head for head in _CANDIDATES}
    rows = list(
        compare(
            {name: on_features(head) for name, head in candidates.items()}, datasets, "val", _VALIDATION_TASKS
        )
    )
    print("Most accurate:", best(rows, "accuracy", 1))
    head = heads.ShrinkageLDA()
    fitted = fit_prior(head, datasets)
    laws = [dataclasses.replace(fitted, unsuited=share) for share in _UNSUITED]
    learners: dict[str, Learner] = {repr(prior): Calibrated(on_features(head), prior) for prior in laws}
    calibrated = list(compare(learners, datasets, "val", _VALIDATION_TASKS, _SHAPES | _HELD_OUT_SHAPES))
    gaps = {
        name: max(abs(row["confidence"] - row["accuracy"]) for row in calibrated if row["head"] == name)
        for name in learners
    }
    print(f"Least worst gap between confidence and accuracy for {head}:", min(gaps, key=gaps.__getitem__))
    return rows + calibrated


def report(name: str, rows: list[Row]) -> None:
    results.report(f"predict-{name}-{Path(MODEL.value).name}", rows)


def main(argv: list[str]) -> None:
    del argv
    tune_process()
    model = Model.load(MODEL.value).using(None if SPLIT.value == "val" else heads.Selected.name)
    default = model.calibrated(on_features(model.learner.head))
    if SPLIT.value == "val":
        datasets = [features.embedded(sample, model) for sample in features.VALIDATION]
        report("val", choose(datasets))
        report("safeguards", list(safeguards(default, datasets)))
    else:
        datasets = [features.embedded(sample, model) for sample in features.TEST]
        learners = {
            "prototype": on_features(Centroids(second_view=model.learner.head.second_view)),
            "default": default,
        }
        report("test", list(compare(learners, datasets, "test", _TEST_TASKS)))


if __name__ == "__main__":
    run(main)
