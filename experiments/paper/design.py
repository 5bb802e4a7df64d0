"""Which runs and tests there are, and at what scale."""

import csv
import dataclasses
import functools
import hashlib
import importlib.resources
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from fewshot_jax.config import Settings, base_config
from fewshot_jax.config.files import read_config
from fewshot_jax.config.history import flat
from fewshot_jax.study import Cell, Trial

MINI, FC100 = "mini_imagenet", "fc100"
WAYS = (4, 5, 7, 10)
# In the order of running, with the predictor and the steps of the method as it was trained.
METHODS = {
    "npmaml": ("prototype", 1),
    "protonet": ("prototype", 0),
    "boil": ("linear", 1),
    "anil": ("linear", 10),
    "maml": ("linear", 10),
    "unicorn_maml": ("linear", 10),
    "npmaml4": ("prototype", 1),
    "boil4": ("linear", 1),
}


@dataclasses.dataclass(frozen=True)
class Scale:
    name: str
    seeds: int
    steps: int
    queries: int
    tasks: int
    question_tasks: int
    settings: Settings

    @property
    def label(self) -> str:
        """What its results are filed under. A run of another length never passes for the scale's own."""
        return self.name if self.steps == SCALES[self.name].steps else f"{self.name}_{self.steps}_steps"


_SMALL = {"data.image_size": 32, "model.filters": 32, "train.checkpoint_every": 1000}
SCALES = {
    "paper": Scale("paper", seeds=3, steps=30_000, queries=15, tasks=500, question_tasks=500, settings={}),
    "small": Scale("small", seeds=1, steps=2000, queries=5, tasks=200, question_tasks=1000, settings=_SMALL),
}


class Variant(NamedTuple):
    """A method's `:paper` or `:paper_5shot` preset, with some keys changed."""

    method: str
    shots: int = 1
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        changed = (f"{key.split('.')[-1]}={value}" for key, value in self.changes)
        return "+".join([f"{self.method}-{self.shots}shot", *changed])

    def changed(self, settings: Settings) -> Variant:
        """Equal configs give equal variants, so that questions and tables share their runs."""
        config = self._unchanged()
        changes = {
            key: value for key, value in {**dict(self.changes), **settings}.items() if config[key] != value
        }
        return self._replace(changes=tuple(sorted(changes.items())))

    def config(self, scale: Scale, seed: int) -> ConfigDict:
        config = self._unchanged()
        sizes = {"seed": seed, "train.steps": scale.steps, "task.queries": scale.queries}
        config.update_from_flattened_dict({**scale.settings, **sizes, **dict(self.changes)})
        return config

    def digest(self, scale: Scale) -> str:
        """Identifies its settings, so that a result is not taken for that of a preset that has changed."""
        own, defaults = flat(self.config(scale, 0)), flat(base_config(self.method))
        changes = {key: value for key, value in own.items() if value != defaults[key]}
        return hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()[:8]

    def _unchanged(self) -> ConfigDict:
        return preset(self.method, "paper" if self.shots == 1 else "paper_5shot")


def preset(method: str, name: str) -> ConfigDict:
    return read_config(f"{method}:{name}")


def best_npmaml() -> Variant:
    return Variant("npmaml").changed(flat(preset("npmaml", "best")))


class Test(NamedTuple):
    """A cell of one variant. Without a predictor, the method answers as it was trained to."""

    variant: Variant
    dataset: str = MINI
    shots: int | None = None
    ways: int = 5
    predictor: str | None = None
    steps: int | None = None
    split: str = "test"
    native_size: bool = False
    similarity: bool = False

    def cell(self, scale: Scale) -> Cell:
        predictor, steps = METHODS[self.variant.method]
        return Cell(
            self.dataset,
            self.split,
            self.ways,
            self.shots or self.variant.shots,
            self.predictor or predictor,
            steps if self.steps is None else self.steps,
            scale.queries,
            scale.tasks if self.split == "test" else scale.question_tasks,
            self.native_size,
            self.similarity,
        )


@functools.cache
def published() -> list[dict[str, str]]:
    """Every accuracy in the paper's tables."""
    text = importlib.resources.files(__package__).joinpath("published.csv").read_text()
    return list(csv.DictReader(text.splitlines()))


def published_test(row: Mapping[str, str]) -> Test:
    variant, shots, ways = (
        Variant(row["method"], int(row["train_shots"])),
        row["test_shots"],
        row["test_ways"],
    )
    return Test(variant, row["dataset"], int(shots), int(ways), row["predictor"], int(row["test_steps"]))


def similarity_test(method: str, trained: int, dataset: str, tested: int, ways: int = 5) -> Test:
    return Test(Variant(method, trained), dataset, tested, ways, similarity=True)


COMPARED_BY_CKA = ("maml", "anil", "unicorn_maml", "boil", "npmaml")
COMPARED_OVER_WAYS = ("unicorn_maml", "npmaml")


def figure_tests() -> list[Test]:
    methods = itertools.product(COMPARED_BY_CKA, (1, 5), (MINI, FC100), (1, 5))
    ways = itertools.product(COMPARED_OVER_WAYS, (1,), (MINI, FC100), (1,), WAYS)
    return list(itertools.starmap(similarity_test, itertools.chain(methods, ways)))


def trials(scale: Scale, tests: Iterable[Test]) -> dict[Variant, list[Trial]]:
    """Each variant's trial for every seed."""
    cells: dict[Variant, dict[Cell, None]] = {}
    for test in tests:
        cells.setdefault(test.variant, {})[test.cell(scale)] = None
    ordered = sorted(cells, key=lambda variant: (bool(variant.changes), list(METHODS).index(variant.method)))
    return {
        variant: [
            Trial(variant.name, variant.config(scale, seed), tuple(cells[variant]))
            for seed in range(scale.seeds)
        ]
        for variant in ordered
    }
