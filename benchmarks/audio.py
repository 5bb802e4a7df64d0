"""Gathers the `:esc50` presets' results, and tests their models on spoken digits.

python -m benchmarks.audio DIGITS runs/esc50-*    # writes results/audio-presets.csv
"""

import json
import sys
from typing import Any

from benchmarks.results import report
from fewshot_jax.model import Model
from fewshot_jax.sweep import Grid, sweep
from fewshot_jax.workdir import RESULT

# By Heggan et al. (2022).
_PUBLISHED = {
    "protonet": 68.83,
    "simple_shot": 68.82,
    "meta_baseline": 71.72,
    "fomaml": 74.66,
    "meta_curvature": 76.17,
}
_DIGIT_TASKS = 200


def measure(model: Model, digits: str) -> dict[str, Any]:
    own, config = json.loads((model.path / RESULT).read_bytes()), model.config
    [other] = sweep([model], Grid([digits], tasks=_DIGIT_TASKS))
    clips = config.classes.batch if config.train.objective == "classes" else 2 * config.task.ways
    return {
        "method": model.method_name,
        "steps": config.train.steps,
        "clips_per_step": clips * config.train.tasks_per_batch,
        "tasks": own["tasks"],
        **{key: round(own[key], 2) for key in ("accuracy", "ci95")},
        "published": _PUBLISHED[model.method_name],
        "digits": other["accuracy"],
        "digits_ci95": other["ci95"],
    }


def main(digits: str, *workdirs: str) -> None:
    rows = [measure(Model.load(each), digits) for each in workdirs]
    report("audio-presets", sorted(rows, key=lambda row: list(_PUBLISHED).index(row["method"])))


if __name__ == "__main__":
    main(*sys.argv[1:])
