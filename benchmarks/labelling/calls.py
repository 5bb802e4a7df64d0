"""Times a fitted classifier from JPEG files to scores, on each side in turn.

python -m benchmarks.labelling.calls    # writes results/labelling-DEVICE.csv
"""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from absl import flags

from benchmarks.labelling.job import Job, write_photographs
from benchmarks.results import report
from benchmarks.worker import Worker
from fewshot_jax.model import DEFAULT
from fewshot_jax.nets.precision import chosen
from fewshot_jax.runtime.command import run

MODEL = flags.DEFINE_string("model", DEFAULT, "A DINOv2 that has been downloaded already, or its folder.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each side is timed.", 1)

_MANY = {"cpu": 32, "gpu": 1024}
_LEAST_COSINE = {"float32": 0.999, "bfloat16": 0.99, "int8": 0.7}  # Between a side's features and ours.

Sides = dict[tuple[Job, str], Worker]


def forms(device: str, precision: str, count: int) -> list[str]:
    if device == "gpu":
        return ["fewshot", "torch", "torch-compile"] * (precision != "int8")
    if precision == "bfloat16" and chosen("auto") != precision:
        return []  # Without instructions for it, every side is far slower.
    peers = {"float32": ["torch", "onnx"], "bfloat16": ["torch"], "int8": ["onnx"]}[precision]
    return ["fewshot"] * (precision != "int8") + peers + [f"{each}-threads" for each in peers if count > 1]


@contextlib.contextmanager
def started(device: str, model: str, count: int) -> Iterator[Sides]:
    """Every side in every precision, warmed up for calls of `count` pictures."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        write_photographs(folder := Path(name), count)
        sides: Sides = {}
        for precision in _LEAST_COSINE:
            job, own = Job(model, name, precision, count), folder / precision
            own.mkdir()
            for form in forms(device, precision, count):
                module = f"benchmarks.labelling.{'jax' if form == 'fewshot' else 'peer'}_side"
                sides[job, form] = Worker(module, job, form, own, keeps_heap=form != "fewshot")
                stack.callback(sides[job, form].process.communicate)
        for worker in sides.values():
            worker.await_warm()
        yield sides


def measure(sides: Sides, turns: int) -> list[dict[str, Any]]:
    for _ in range(turns):
        for worker in sides.values():
            worker.take_turn()
    rows, [ours] = [], next(iter(sides.values())).found["features"]
    for (job, form), worker in sides.items():
        [theirs] = worker.found["features"]
        cosine = float(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
        if not cosine > _LEAST_COSINE[job.precision]:
            raise RuntimeError(f"{form} computes other features for {dataclasses.asdict(job)}: {cosine}")
        figures = {"images_per_second": round(1 / worker.median, 1), "cosine": round(cosine, 5)}
        rows.append({"count": job.count, "precision": job.precision, "form": form} | figures)
    return rows


def main(argv: list[str]) -> None:
    del argv
    device, rows = "gpu" if torch.cuda.is_available() else "cpu", []
    for count in (_MANY[device], 1):
        with started(device, MODEL.value, count) as sides:
            rows += measure(sides, TURNS.value)
    report(f"labelling-{device}", rows)


if __name__ == "__main__":
    run(main)
