"""The examples and test texts that every side gets. This module imports neither JAX nor PyTorch."""

import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SHOTS, DRAWS, MOST_TESTED = 8, 5, 1000
# Each set's files of examples and of test texts.
_SENTENCES = {
    "sst5": ("train", "test"),
    "cr": ("all", "all"),
    "emotion": ("train", "test"),
    "ag_news": ("train_pool", "test"),
}


class Labelled(NamedTuple):
    texts: list[str]
    labels: list[str]


class Draw(NamedTuple):
    dataset: str
    seed: int
    examples: Labelled
    test: Labelled


def read(data: Path, dataset: str, part: str) -> Labelled:
    """`DATASET/PART.jsonl`, which has a `text` and a `label` on each line."""
    records = map(json.loads, (data / dataset / f"{part}.jsonl").read_bytes().splitlines())
    return _labelled([(each["text"], each["label"]) for each in records])


def sampled(
    data: Path, dataset: str, pool: str, tested: str, shots: int, draws: int, tested_texts: int = MOST_TESTED
) -> Iterator[Draw]:
    """All draws share one sample of test texts, which none has among its examples."""
    rows = list(zip(*read(data, dataset, tested), strict=True))
    test = _labelled(random.Random(0).sample(rows, min(tested_texts, len(rows))))
    free = dict(zip(*read(data, dataset, pool), strict=True))
    for text in test.texts:
        free.pop(text, None)
    for seed in range(draws):
        drawn, examples = random.Random(seed), []
        for label in sorted(set(free.values())):
            own = [(text, label) for text in free if free[text] == label]
            examples += drawn.sample(own, shots)
        yield Draw(dataset, seed, _labelled(examples), test)


def fixed(data: Path, dataset: str, shots: int, tested: str = "test") -> Draw:
    """An intent set's published few-shot split."""
    return Draw(dataset, 0, read(data, dataset, f"train_{shots}"), read(data, dataset, tested))


def against_setfit(data: Path) -> list[Draw]:
    """Every set's first draw comes before any second one."""
    each = [sampled(data, dataset, *files, SHOTS, DRAWS) for dataset, files in _SENTENCES.items()]
    return sorted(itertools.chain(*each, [fixed(data, "banking77", 5)]), key=lambda draw: draw.seed)


def _labelled(rows: list[tuple[str, str]]) -> Labelled:
    return Labelled([text for text, _ in rows], [label for _, label in rows])
