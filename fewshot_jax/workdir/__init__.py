"""The folder that holds one run. It is self-contained, movable and free of pickles."""

import contextlib
import functools
import io
import json
import math
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from fewshot_jax.data.leaks import Seen
from fewshot_jax.errors import UserError
from fewshot_jax.learner import Variables
from fewshot_jax.runtime.paths import atomic, user_path
from fewshot_jax.workdir.checkpoints import Checkpoints
from fewshot_jax.workdir.formats import FORMAT

SHIPPED = Path(__file__).parents[1] / "shipped"

RECORD = "config.json"
CLASSES = "classes.json"
PICTURES = "pictures.npz"
METRICS = "metrics.jsonl"
CURVE = "learning_curve.png"
FIT = "fit.png"
RESULT = "result.json"
_CHECKPOINTS = "checkpoints"
_PRETRAINING = "pretraining"
_LEFT_OUT = np.array(False)  # In a checkpoint, it stands for a frozen component.


def _first_process_only(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def guarded(*args: Any) -> None:
        if jax.process_index() == 0:
            method(*args)

    return guarded


def without_frozen(variables: Variables, names: Sequence[str]) -> Variables:
    """What a checkpoint holds of the variables, once `Workdir.freeze` has those parameters."""
    return variables | {"params": variables["params"] | dict.fromkeys(names, _LEFT_OUT)}


def shipped_names() -> list[str]:
    """The trained models that come with the package."""
    return sorted(each.parent.name for each in SHIPPED.glob(f"*/{RECORD}"))


class Workdir:
    """One run's folder. `latest` and `best` are its checkpoints."""

    @classmethod
    def named(cls, name: str) -> Workdir:
        """A shipped model's, or else the one at that path."""
        return cls(SHIPPED / name if name in shipped_names() else name)

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path)
        self.latest = Checkpoints(
            self.path / _CHECKPOINTS / "latest", 2, "delete it to go on from the one before"
        )
        self.best = Checkpoints(self.path / _CHECKPOINTS / "best", 1, "evaluate with --checkpoints=latest")
        self._frozen = Checkpoints(self.path / _CHECKPOINTS / "frozen", 1, "train again in a new workdir")

    def for_seed(self, seed: int) -> Workdir:
        """Where a run of several seeds keeps this one."""
        return Workdir(self.path / f"seed{seed}")

    @property
    def pretraining(self) -> Workdir:
        """Where a first stage keeps its checkpoints and metrics."""
        return Workdir(self.path / _PRETRAINING)

    def seeds(self) -> list[Workdir]:
        return [Workdir(record.parent) for record in sorted(self.path.glob(f"seed[0-9]*/{RECORD}"))]

    def is_unused(self) -> bool:
        """Whether a run can start here without overwriting anything."""
        names = (RECORD, CLASSES, PICTURES, METRICS, CURVE, FIT, RESULT, _CHECKPOINTS, _PRETRAINING)
        return not any((self.path / name).exists() for name in names)

    def record(self) -> dict[str, Any]:
        """The run's resolved `config`, its `preprocessing` and the `data` that it trained on."""
        record = self._read_json(RECORD)
        if isinstance(record, dict) and record.get("format", 0) > FORMAT:
            raise UserError(f"{self.path} was written by a newer fewshot-jax: upgrade to open it.")
        if not isinstance(record, dict) or not {"format", "config", "preprocessing", "data"} <= record.keys():
            raise UserError(f"{self.path} is not a training run's workdir: choose another folder.")
        return record

    def seen(self) -> Seen:
        """What the run has seen. Without a file of digests, its pictures are known by their classes alone."""
        seen = Seen(tuple(self._read_json(CLASSES)))
        if not (self.path / PICTURES).exists():
            return seen
        try:
            with np.load(self.path / PICTURES) as digests:
                return seen._replace(digests=dict(digests))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{self.path / PICTURES} is damaged: restore it, or repeat the training command."
            ) from error

    def write_seen(self, seen: Seen) -> None:
        self.write_json(CLASSES, seen.classes)
        np.savez(digests := io.BytesIO(), allow_pickle=False, **seen.digests)
        self.write(PICTURES, lambda path: path.write_bytes(digests.getvalue()))

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except (OSError, ValueError) as error:
            remedy = (
                f"choose one seed, such as {seeds[0].path}" if (seeds := self.seeds()) else "check the path"
            )
            raise UserError(
                f"{self.path} is not a whole workdir, as it has no readable {name}: {remedy}."
            ) from error

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and keeps other runs out of it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (
                filelock.FileLock(self.path / ".lock", timeout=0)
                if jax.process_index() == 0
                else contextlib.nullcontext()
            ):
                yield
        except filelock.Timeout:
            raise UserError(f"Another run is using {self.path}: stop it or choose another workdir.") from None
        except OSError as error:
            raise UserError(
                f"Cannot write to {self.path} ({error.strerror}): make room or choose another workdir."
            ) from error

    @_first_process_only
    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        """Calls `writer` with a path to write. The file appears whole or not at all."""
        with atomic(self.path / name) as path:
            writer(path)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, lambda path: path.write_text(json.dumps(value, indent=2) + "\n"))

    @_first_process_only
    def log(self, step: int, metrics: dict[str, float]) -> None:
        row = {"step": step} | {name: value for name, value in metrics.items() if math.isfinite(value)}
        with (self.path / METRICS).open("a") as file:
            file.write(json.dumps(row) + "\n")

    def metrics(self) -> list[dict[str, float]]:
        path = self.path / METRICS
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole_lines if line.strip()]

    def forget_metrics_after(self, step: int) -> None:
        """Drops the rows that a run resumed at `step` will write again."""
        lines = [json.dumps(row) + "\n" for row in self.metrics() if row["step"] <= step]
        self.write(METRICS, lambda path: path.write_text("".join(lines)))

    @_first_process_only
    def set_aside(self, name: str) -> None:
        """Moves the run into a folder of that name, where it still opens, so that it can start again."""
        (aside := self.path / name).mkdir(exist_ok=True)
        for file in (RECORD, CLASSES, PICTURES, METRICS, CURVE, RESULT):
            if (self.path / file).exists():
                shutil.copy(self.path / file, aside)
        (self.path / _CHECKPOINTS).rename(aside / _CHECKPOINTS)
        (self.path / RESULT).unlink(missing_ok=True)

    @_first_process_only
    def keep_if_best(self, step: int, variables: Variables, merit: float) -> None:
        kept = self.best.step()
        if kept is None or (kept < step and merit > self.best.load()["merit"]):
            self.best.save(step, {"variables": variables, "merit": np.array(merit)})

    @_first_process_only
    def freeze(self, variables: Variables, names: Sequence[str]) -> None:
        """Stores those of the parameters, unless checkpoints rely on them already."""
        if names and not (self.latest.step() and self._frozen.step()):
            shutil.rmtree(self._frozen.folder, ignore_errors=True)
            self._frozen.save(1, {name: variables["params"][name] for name in names})

    def load(self, checkpoint: str) -> dict[str, Any]:
        """The `best` or the `latest` checkpoint, with the parameters that it leaves out."""
        stored = {"best": self.best, "latest": self.latest}[checkpoint].load()
        params = stored["variables"].get("params", {})
        if any(getattr(part, "dtype", None) == _LEFT_OUT.dtype for part in params.values()):
            if self._frozen.step() is None:
                raise UserError(f"{self._frozen.folder} is missing: restore it from a copy.")
            params |= self._frozen.load()
        return stored

    def variables(self, checkpoint: str = "best") -> tuple[Variables, int]:
        """The variables of the `best` or the `latest` checkpoint, and their step."""
        checkpoints = {"best": self.best, "latest": self.latest}[checkpoint]
        if (step := checkpoints.step()) is None:
            remedy = checkpoints.fallback if self.latest.step() else "let its training run for longer"
            raise UserError(f"{self.path} has no {checkpoint} checkpoint: {remedy}.")
        return self.load(checkpoint)["variables"], step
