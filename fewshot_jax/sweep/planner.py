"""Runs tests of trained models, sharing what they have in common, and makes a row of each result."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from fewshot_jax.data import Dataset, Encoding, Format, sources
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.leaks import Seen, backbone_saw_classes, unseen
from fewshot_jax.data.loading import open_dataset
from fewshot_jax.data.sampling import EpisodeShape
from fewshot_jax.evaluation import Scores, evaluate_all
from fewshot_jax.evaluation.evaluator import Embedded
from fewshot_jax.learner import Learner
from fewshot_jax.learners.calibrated import Calibrated
from fewshot_jax.model import Model


class Test(NamedTuple):
    """One of a model's testers, on the first `tasks` episodes of a `seed`."""

    model: Model
    learner: Learner
    dataset: str
    encoding: Encoding
    split: str
    shape: EpisodeShape
    tasks: int
    seed: int
    report: bool = True  # Whether to measure all that a row needs, and not just each task's scores.


class Result(NamedTuple):
    """A test, the episodes that it met, and its scores on each."""

    test: Test
    episodes: Episodes
    scores: Scores

    def row(self, rounded: bool = True) -> dict[str, Any]:
        """The columns of `fewshot evaluate`. A figure that the model does not give is empty."""
        (model, learner, *_), episodes, task = self.test, self.episodes, self.test.model.config.task
        figures, data, sizes = (
            model.target.figures(self.scores),
            sources.describe(episodes.datasets),
            episodes.shape.columns(),
        )
        figures = model.target.rounded(figures) if rounded else figures
        pretrained = model.config.model.backbone if model.network else None
        return {
            "method": model.method_name,
            "predictor": learner.predictor_name,
            "test_steps": learner.inner_steps,
            "dataset": data["dataset"],
            "train_shots": ("variable" if task.variable else task.shots) if model.step else "",
            **{f"test_{name}": sizes[name] for name in ("shots", "ways") if name in sizes},
            **{name: figures.pop(name) for name in (model.target.headline, "ci95")},
            "transductive": bool(self.scores["transductive"].mean),
            "split": episodes.split,
            "queries": sizes["queries"],
            "tasks": self.test.tasks,
            "episode_seed": self.test.seed,
            **episodes.encoding.columns(),
            "seed": model.config.seed,
            "checkpoint_step": model.step,
            "edition": data["edition"],
            "fingerprint": data["fingerprint"],
            "workdir": os.fspath(model.path),
            "label_noise": getattr(episodes.shape, "label_noise", 0.0),
            **{name: "" if value is None else value for name, value in figures.items()},
            "calibrated": isinstance(learner, Calibrated),
            "backbone_saw_classes": max(
                backbone_saw_classes(pretrained, each.name) for each in episodes.datasets
            ),
        }


class Planner:
    """Opens each dataset once, without anything that one of the `models` has seen."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._seen = Seen.joined(model.seen for model in models)
        self._trained_on = {name for model in models for name in sources.parse_names(model.config.data.name)}
        self._datasets: dict[Any, Dataset] = {}
        self._episodes: dict[Any, Episodes] = {}
        self._embedded: dict[Dataset, Embedded] = {}

    def episodes(self, test: Test) -> Episodes:
        """Raises the reason if the data cannot give them."""
        wanted = Format(test.encoding, test.model.target)
        if (source := (test.dataset, wanted, test.split)) not in self._datasets:
            dataset = open_dataset(test.dataset, wanted, for_testing=test.dataset not in self._trained_on)
            self._datasets[source] = unseen(dataset, test.split, self._seen)
        if (key := (source, test.shape)) not in self._episodes:
            self._episodes[key] = Episodes(self._datasets[source], test.split, test.shape)
        return self._episodes[key]

    def run(self, tests: Sequence[Test]) -> Iterator[Result]:
        """All are checked before the first is run. Those that can share one compiled program do."""
        by_model: dict[Any, list[Test]] = {}
        for test in tests:
            by_model.setdefault(
                (test.model, self.episodes(test), test.tasks, test.seed, test.report), []
            ).append(test)
        together: dict[Any, list[list[Test]]] = {}
        for (model, *shared), own in by_model.items():
            shapes = tuple(
                (str(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(model.variables)
            )
            together.setdefault((*shared, tuple(test.learner for test in own), shapes), []).append(own)

        for (episodes, tasks, seed, report, learners, _), members in together.items():
            checkpoints = [own[0].model.variables for own in members]
            embedded = self._embedded.setdefault(episodes.datasets[0], {})
            found = evaluate_all(
                learners, checkpoints, episodes, tasks, seed, embedded=embedded, report=report
            )
            for own, per_learner in zip(members, found, strict=True):
                yield from (
                    Result(test, episodes, scores) for test, scores in zip(own, per_learner, strict=True)
                )
