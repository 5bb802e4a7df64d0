"""SetFit with its paper's 20 pair iterations, and otherwise its defaults.

python -m benchmarks.text.setfit_side DATA    # adds the draws that results/text-setfit.csv lacks
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import setfit

from benchmarks.results import report, reported
from benchmarks.text import draws


def measure(draw: draws.Draw) -> dict[str, Any]:
    model, start = setfit.SetFitModel.from_pretrained(draws.ENCODER), time.perf_counter()
    examples = datasets.Dataset.from_dict({"text": draw.examples.texts, "label": draw.examples.labels})
    with tempfile.TemporaryDirectory() as folder:
        arguments = setfit.TrainingArguments(
            folder, num_iterations=20, seed=draw.seed, save_strategy="no", show_progress_bar=False
        )
        setfit.Trainer(model, arguments, examples).train()
    seconds = time.perf_counter() - start
    accuracy = np.mean(np.asarray(model.predict(draw.test.texts)) == draw.test.labels)
    figures = {"accuracy": round(100 * accuracy, 2), "fit_seconds": round(seconds, 2)}
    return {"dataset": draw.dataset, "draw": draw.seed, **figures, "device": model.device.type}


def main(data: str) -> None:
    rows: list[dict[str, Any]] = []
    with contextlib.suppress(FileNotFoundError):
        rows += reported("text-setfit")
    done = {(row["dataset"], int(row["draw"])) for row in rows}
    for draw in draws.against_setfit(Path(data)):
        if (draw.dataset, draw.seed) not in done:
            rows.append(measure(draw))
            report("text-setfit", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
