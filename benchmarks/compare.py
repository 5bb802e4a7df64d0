"""Times one case on every side, each in its own process, taking turns."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import CASES, Case
from fewshot_jax.errors import UserError

# Every tuned form keeps its heap. The others add one thing to that.
TUNED_FORMS = ("allocator", "threads", "compile", "vmap")
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36), "MALLOC_ARENA_MAX": "1"}
_SECONDS_PER_TURN = 0.5
_HOPELESS = 1.4  # A tuned form this much slower than the best gets no more turns.
# Rounding flips a few ReLUs and pooling winners, and each inner step magnifies that.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 5e-3, 0.1


class _Worker:
    def __init__(self, case: Case, form: str, folder: Path) -> None:
        module = "benchmarks.jax_side" if form == "jax" else "benchmarks.torch_side"
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}  # Compile from cold.
        environment |= KEEP_HEAP if form in (*TUNED_FORMS, "float64") else {}
        command = [sys.executable, "-m", module, json.dumps(dataclasses.asdict(case)), form, str(folder)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.seconds: list[float] = []
        self.first_seconds = self._read()[0]
        self.found = dict(np.load(folder / f"{form}.npz"))

    def take_turn(self) -> None:
        print(_SECONDS_PER_TURN, file=self.process.stdin, flush=True)
        self.seconds += self._read()

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def _read(self) -> list[float]:
        assert self.process.stdout is not None
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.process.args!r} failed.")
        reply = json.loads(line)
        self.peak_mib, self.device = reply["peak_mib"], reply["device"]
        return reply["seconds"]


def disagreement(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, float]:
    """The relative differences in the loss and, in training, in the whole gradient."""

    def relative(names: list[str]) -> float:
        a, b = (np.concatenate([side[name].ravel() for name in names]) for side in (ours, theirs))
        return float(np.linalg.norm(a - b) / np.linalg.norm(b))

    weights = [name for name in ours if name != "loss"]
    return {"loss": relative(["loss"])} | ({"gradient": relative(weights)} if weights else {})


def _applies(form: str, case: Case, device: str) -> bool:
    if form == "higher":  # The other methods have no use for it.
        return case.method in ("npmaml", "maml", "boil") and case.work == "train"
    if form == "vmap" and device == "cpu":  # The first case shows how slow and large it is on bigger images.
        return case.size <= 32 or case == CASES[0]
    return True


def _check(case: Case, workers: dict[str, _Worker], folder: Path) -> dict[str, float]:
    """Raises unless all forms compute what JAX does. Returns the differences from stock PyTorch."""
    if len(devices := {worker.device for worker in workers.values()}) > 1:
        raise UserError(
            f"JAX and PyTorch run on different devices ({', '.join(devices)}): install both for one."
        )
    differences = {form: disagreement(workers["jax"].found, worker.found) for form, worker in workers.items()}
    found = {f"{what}_difference": value for what, value in differences["stock"].items()}
    agree = all(each["loss"] < _LOSS_TOLERANCE for each in differences.values())
    if max(each.get("gradient", 0) for each in differences.values()) > _GRADIENT_TOLERANCE:
        # Either float32 cannot do better here, or a side is wrong. float64 tells which.
        exact = _Worker(case, "float64", folder)
        exact.process.communicate()
        errors = {
            form: disagreement(worker.found, exact.found)["gradient"] for form, worker in workers.items()
        }
        found |= {f"{form}_gradient_error": errors[form] for form in ("jax", "stock")}
        agree &= max(errors.values()) < 3 * errors["stock"]
    if not agree:
        raise RuntimeError(f"The sides disagree on {case.name}: {differences}, {found}")
    return {name: float(f"{value:.1e}") for name, value in found.items()}


def compare(case: Case, forms: Sequence[str], turns: int) -> tuple[str, dict[str, Any]]:
    """The device and a row of results."""
    workers: dict[str, _Worker] = {}
    try:
        with tempfile.TemporaryDirectory() as folder:
            workers["jax"] = _Worker(case, "jax", Path(folder))
            device = workers["jax"].device
            for form in forms:
                if _applies(form, case, device):
                    workers[form] = _Worker(case, form, Path(folder))
            differences = _check(case, workers, Path(folder))
        playing = dict(workers)
        for _ in range(turns):
            for worker in playing.values():
                worker.take_turn()
            tuned = {form: min(playing[form].seconds) for form in TUNED_FORMS if form in playing}
            playing = {
                f: w
                for f, w in playing.items()
                if f not in tuned or tuned[f] < _HOPELESS * min(tuned.values())
            }
    finally:
        for worker in workers.values():
            worker.process.communicate()

    row: dict[str, Any] = {"case": case.name, "tasks": case.tasks, "gflop": round(case.flops / 1e9, 1)}
    for form, worker in workers.items():
        row[f"{form}_seconds"] = round(worker.median, 4)
        row[f"{form}_first_seconds"] = round(worker.first_seconds, 1)
        row[f"{form}_peak_mib"] = round(worker.peak_mib)
    return device, row | differences
