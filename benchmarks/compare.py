"""Times one case on every side, each in its own process, taking turns."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import CASES, Case
from benchmarks.protocol import TUNED_FORMS
from benchmarks.worker import Worker
from fewshot_jax.errors import UserError

_HOPELESS = 1.4  # A tuned form this much slower than the best gets no more turns.
# Rounding flips a few ReLUs and pooling winners, and each inner step magnifies that.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = {"cpu": 5e-3, "gpu": 2e-2}, 0.1  # A GPU rounds to TF32.


def _worker(case: Case, form: str, folder: Path) -> Worker:
    module = "benchmarks.jax_side" if form == "jax" else "benchmarks.torch_side"
    return Worker(module, case, form, folder, keeps_heap=form in (*TUNED_FORMS["cpu"], "float64"))


def disagreement(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, float]:
    """The relative differences in the loss and, in training, in the whole gradient."""

    def relative(names: list[str]) -> float:
        a, b = (np.concatenate([side[name].ravel() for name in names]) for side in (ours, theirs))
        return float(np.linalg.norm(a - b) / np.linalg.norm(b))

    weights = [name for name in ours if name != "loss"]
    return {"loss": relative(["loss"])} | ({"gradient": relative(weights)} if weights else {})


def _applies(form: str, case: Case, device: str) -> bool:
    if form == "higher":  # The other methods have no use for it.
        return case.method in ("npmaml", "maml", "boil") and case.work == "train" and device == "cpu"
    if form == "vmap" and device == "cpu":  # The first case shows how slow and large it is on bigger images.
        return case.size <= 32 or case == CASES[0]
    return True


def _check(case: Case, workers: dict[str, Worker], folder: Path) -> dict[str, float]:
    """Raises unless all forms compute what JAX does. Returns the differences from stock PyTorch."""
    if len(devices := {worker.device for worker in workers.values()}) > 1:
        raise UserError(
            f"JAX and PyTorch run on different devices ({', '.join(devices)}): install both for one."
        )
    differences = {form: disagreement(workers["jax"].found, worker.found) for form, worker in workers.items()}
    found = {f"{what}_difference": value for what, value in differences["stock"].items()}
    agree = all(each["loss"] < _LOSS_TOLERANCE[workers["jax"].device] for each in differences.values())
    if max(each.get("gradient", 0) for each in differences.values()) > _GRADIENT_TOLERANCE:
        # Either float32 cannot do better here, or a side is wrong. float64 tells which.
        exact = _worker(case, "float64", folder)
        exact.await_warm()
        exact.process.communicate()
        errors = {
            form: disagreement(worker.found, exact.found)["gradient"] for form, worker in workers.items()
        }
        found |= {f"{form}_gradient_error": errors[form] for form in ("jax", "stock")}
        agree &= max(errors.values()) < 3 * errors["stock"]
    if not agree:
        raise RuntimeError(f"The sides disagree on {case.name}: {differences}, {found}")
    return {name: float(f"{value:.1e}") for name, value in found.items()}


class Comparison(contextlib.ExitStack):
    """One case's processes, which live until it is closed."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case, self.workers = case, dict[str, Worker]()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    @property
    def device(self) -> str:
        return self.workers["jax"].device

    def warm_up(self, together: bool) -> None:
        """Starts every side and lets it compile: one after another, or `together`."""
        self._start("jax", together).await_built()  # It writes the weights that the others read.
        for form in ("stock", *TUNED_FORMS[self.device], "higher"):
            if _applies(form, self.case, self.device):
                self._start(form, together)
        for worker in self.workers.values():
            worker.await_warm()

    def measure(self, turns: int) -> dict[str, Any]:
        """Checks that the sides agree, and times them. Returns a row of results."""
        case, differences = self.case, _check(self.case, self.workers, self._folder)
        playing = dict(self.workers)
        for _ in range(turns):
            for worker in playing.values():
                worker.take_turn()
            tuned = {form: min(playing[form].seconds) for form in TUNED_FORMS[self.device] if form in playing}
            for form, seconds in tuned.items():
                if seconds >= _HOPELESS * min(tuned.values()):
                    del playing[form]

        row: dict[str, Any] = {"case": case.name, "tasks": case.tasks, "gflop": round(case.flops / 1e9, 1)}
        for form, worker in self.workers.items():
            row[f"{form}_seconds"] = float(f"{worker.median:.4g}")
            row[f"{form}_first_seconds"] = round(worker.first_seconds, 1)
            row[f"{form}_peak_mib"] = round(worker.peak_mib)
        return row | differences

    def _start(self, form: str, together: bool) -> Worker:
        worker = self.workers[form] = _worker(self.case, form, self._folder)
        self.callback(worker.process.communicate)
        if not together:
            worker.await_warm()
        return worker
