"""Times embedding strings, beside `sentence-transformers` with its defaults. The sides take turns.

python -m benchmarks.text.speed --data=DATA    # writes results/text-speed.csv
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sentence_transformers import SentenceTransformer

from benchmarks.results import report
from benchmarks.text import draws
from fewshot_jax import FewShotClassifier
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run

DATA = flags.DEFINE_string("data", None, "The sets.", required=True)
TURNS = flags.DEFINE_integer("turns", 3, "How often each side is timed.", 1)

_JOBS = (("banking77", 1), ("banking77", 500), ("ag_news", 150))


def _seconds(embed: Callable[[list[str]], Any], texts: list[str]) -> float:
    start = time.perf_counter()
    embed(texts)
    return time.perf_counter() - start


def main(argv: list[str]) -> None:
    del argv
    tune_process(1)
    ours = FewShotClassifier(draws.ENCODER, cache=False).fit(["yes", "no"], [1, 0])
    sides: dict[str, Any] = {"fewshot": ours.transform, "peer": SentenceTransformer(draws.ENCODER).encode}
    rows = []
    for dataset, count in _JOBS:
        texts = draws.read(Path(DATA.value), dataset, "test").texts[::5][:count]
        difference = np.abs(np.subtract(*(embed(texts) for embed in sides.values()))).max()
        turns = [{name: _seconds(embed, texts) for name, embed in sides.items()} for _ in range(TURNS.value)]
        rates = {name: round(count / statistics.median(turn[name] for turn in turns), 1) for name in sides}
        rows.append({"dataset": dataset, "texts": count, **rates, "difference": f"{difference:.0e}"})
    report("text-speed", rows)


if __name__ == "__main__":
    run(main)
