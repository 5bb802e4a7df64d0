"""The classifier's accuracy on folders of labelled images: beside each single head, with names, and asking.

python -m benchmarks.labelling.accuracy --datasets=cub,caltech,steel,signs
"""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

from benchmarks.results import report
from fewshot_jax import Composed, heads
from fewshot_jax.classifier.asking import Questions
from fewshot_jax.classifier.choice import DEFAULT_FOR_NAMES, open_model
from fewshot_jax.classifier.embedder import Embedded
from fewshot_jax.classifier.fitted import Answer, Fitted
from fewshot_jax.classifier.names import NAMINGS, descriptions_of
from fewshot_jax.classifier.support import Support
from fewshot_jax.evaluation import Estimate
from fewshot_jax.model import DEFAULT
from fewshot_jax.nets import Backbone
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.task import Examples, Task

DATASETS = flags.DEFINE_list("datasets", None, "Folders of at least 15 images per class.", required=True)
TASKS = flags.DEFINE_integer("tasks", 100, "For each figure.", 2)

_MOST_WAYS, _SHOTS, _QUERIES = 10, (1, 5, 10), 5
_NO_WEIGHTS: dict[str, Any] = {"params": {"head": {}}, "statistics": {}}
_solve = jax.jit(Composed.solve, static_argnums=0)

Row = dict[str, Any]


class Embeddings(NamedTuple):
    """A folder's images, and a classifier that has yet to see any."""

    blank: Fitted
    inputs: list[Embedded]
    labels: np.ndarray

    @classmethod
    def of(cls, folder: Path, model: str) -> Embeddings:
        blank = Fitted(open_model(model, folder, precision="float32"), uses_names=False)
        found = blank.reader.labelled(folder)
        return cls(blank, list(blank.embedder.each(found.items, folder.name, True)), np.array(found.labels))

    def with_names(self) -> Embeddings:
        """Its classifier has read every class's name already."""
        if not all(map(NAMINGS["images"].captions, self.labels)):
            return self
        named = Fitted(self.blank.model, named=descriptions_of(self.labels.tolist())).learn([], [])
        return self._replace(blank=dataclasses.replace(named, named={}))

    def values(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self.inputs[row].value for row in rows.flat])

    def fit(self, rows: np.ndarray) -> Fitted:
        labels, identities = [(self.labels[row],) for row in rows.flat], [""] * rows.size
        return self.blank.fit(Support(labels, identities, identities, self.values(rows)))

    def answers(self, fitted: Fitted, rows: np.ndarray) -> list[Answer]:
        return list(fitted.decide([self.inputs[row] for row in rows.flat]))

    def test(self, support: np.ndarray, queries: np.ndarray) -> tuple[float, float]:
        """The accuracy and the mean confidence."""
        fitted = self.fit(support)
        chances = np.array([each.probabilities for each in self.answers(fitted, queries)])
        return (fitted.classes[chances.argmax(1)] == self.labels[queries.ravel()]).mean(), chances.max(
            1
        ).mean()

    def episodes(self) -> Iterator[np.ndarray]:
        """Rows [ways, images]."""
        random, classes = np.random.default_rng(0), np.unique(self.labels)
        for _ in range(TASKS.value):
            chosen = random.permutation(classes)[:_MOST_WAYS]
            rows = (random.permutation(np.flatnonzero(self.labels == each)) for each in chosen)
            yield np.array([each[: _SHOTS[-1] + _QUERIES] for each in rows])


def single_heads(data: Embeddings, support: np.ndarray, queries: np.ndarray) -> Iterator[tuple[str, float]]:
    def examples(rows: np.ndarray) -> Examples:
        features: Any = data.blank.decision.calibrated.features(None, data.values(rows))  # type: ignore[arg-type]
        return Examples(features, jax.numpy.indices(rows.shape)[0].ravel(), ways=len(rows))

    task = Task(examples(support), examples(queries))
    for name in sorted(heads.UNTRAINED.keys() - {heads.Selected.name}):
        learner = Composed(Backbone.of(), heads.UNTRAINED[name])
        yield name, float(_solve(learner, _NO_WEIGHTS, task, jax.random.key(0))["accuracy"])


def accuracies(forms: dict[str, Embeddings], shots: int) -> Iterator[Row]:
    found, confidences = collections.defaultdict(list), collections.defaultdict(list)
    for rows in forms["default"].episodes():
        support, queries = rows[:, :shots], rows[:, -_QUERIES:]
        for name, data in forms.items():
            accuracy, confidence = data.test(support, queries)
            found[name].append(accuracy)
            confidences[name].append(confidence)
        for name, accuracy in single_heads(forms["default"], support, queries):
            found[name].append(accuracy)
    for name, each in found.items():
        mean = round(100 * float(np.mean(confidences[name])), 1) if name in forms else ""
        yield {"shots": shots, "form": name, **_percent("accuracy", each), "confidence": mean}


def asking(data: Embeddings) -> Row:
    """From one example of each class, twice as many more are labelled."""
    found = []
    for rows in data.episodes():
        first, pool, queries = rows[:, 0], rows[:, 1:-_QUERIES].ravel(), rows[:, -_QUERIES:]
        questions = Questions(fitted := data.fit(first), count := 2 * len(first))
        for index, answer in enumerate(data.answers(fitted, pool)):
            questions.offer(index, answer)
        choices = pool[questions.chosen()], np.random.default_rng(pool).permutation(pool)[:count]
        found.append([data.test(np.append(first, each), queries)[0] for each in choices])
    asked, random = np.transpose(found)
    return _percent("asked", asked) | _percent("random", random) | _percent("lead", asked - random)


def outsiders(data: Embeddings, shots: int) -> Row:
    """One class of each episode has no examples."""
    found = []
    for rows in data.episodes():
        fitted, queries = data.fit(rows[1:, :shots]), rows[:, -_QUERIES:]
        novelty = np.array([each.novelty for each in data.answers(fitted, queries)])
        is_outsider, rejected = np.arange(queries.size) < _QUERIES, novelty > fitted.novelty_threshold
        found.append(
            [roc_auc_score(is_outsider, novelty), *(rejected[x].mean() for x in (is_outsider, ~is_outsider))]
        )
    figures = np.round(100 * np.mean(found, axis=0), 1)
    return {"shots": shots} | dict(zip(("auroc", "outsiders", "known"), figures, strict=True))


def _percent(name: str, values: Any) -> Row:
    estimate = Estimate(100 * np.array(values))
    return {name: round(estimate.mean, 2), f"{name}_ci95": round(estimate.ci95, 2)}


def main(argv: list[str]) -> None:
    del argv
    tune_process(1)
    tables = collections.defaultdict[str, list[Row]](list)
    for folder in map(Path, DATASETS.value):
        default, siglip = (Embeddings.of(folder, model) for model in (DEFAULT, DEFAULT_FOR_NAMES))
        forms = {"default": default, "siglip": siglip, "siglip-names": siglip.with_names()}
        common = {"dataset": folder.name, "tasks": TASKS.value}
        tables["accuracy"] += [common | row for shots in _SHOTS for row in accuracies(forms, shots)]
        tables["asking"].append(common | asking(default))
        tables["unknown"] += [common | outsiders(default, shots) for shots in _SHOTS[:2]]
    for name, rows in tables.items():
        report(f"labelling-{name}", rows)


if __name__ == "__main__":
    run(main)
