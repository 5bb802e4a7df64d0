"""A study's folder: its runs, and their scores on every task."""

import json
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.config import completed
from fewshot_jax.config.history import flat
from fewshot_jax.config.idle import first_difference
from fewshot_jax.config.signature import agree, signature
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import Estimate, Scores
from fewshot_jax.runtime.paths import atomic, user_path
from fewshot_jax.study.trial import Cell, Trial
from fewshot_jax.workdir import Workdir

logger = logging.getLogger(__name__)

FORMAT = 1


class Scored(NamedTuple):
    metrics: dict[str, list[float]]  # for each task
    fingerprint: str  # of the tested data
    trained_on: str  # likewise
    device: str


class _File(NamedTuple):
    cells: dict[Cell, Scored]
    signature: list[float] | None = None  # of the code that trained and tested the run
    is_stale: bool = False


class Store:
    """`runs/` holds workdirs. `scores/` holds a small file for each, and is all that merging needs."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path)
        self._read: dict[Trial, _File] = {}

    def workdir(self, trial: Trial) -> Workdir:
        return Workdir(self.path / "runs" / trial.stem).for_seed(trial.config.seed)

    def scores(self, trial: Trial) -> dict[Cell, Scored]:
        """Those that the method's present code would give."""
        return {} if (found := self._stored(trial)).is_stale else found.cells

    def missing(self, trial: Trial) -> list[Cell]:
        return [cell for cell in trial.cells if cell not in self.scores(trial)]

    def begin(self, trial: Trial) -> None:
        """Records what the method computes. A run that other code made moves aside, with its scores."""
        self._set_aside_if_stale(trial)
        if self._stored(trial).signature is None:
            self.add(trial, {}, signature(trial.config))

    def add(self, trial: Trial, new: Mapping[Cell, Scored], signature: list[float] | None = None) -> None:
        """Keeps what is there already."""
        self._set_aside_if_stale(trial)
        with self.workdir(trial).locked():
            old = self._load(trial)
            file = self._read[trial] = _File({**new, **old.cells}, old.signature or signature)
            cells = [{"cell": cell._asdict(), **scored._asdict()} for cell, scored in file.cells.items()]
            content = {"config": trial.config.to_dict(), "signature": file.signature, "cells": cells}
            self._file(trial).parent.mkdir(exist_ok=True)
            with atomic(self._file(trial)) as path:
                path.write_text(json.dumps({"format": FORMAT} | content))

    def merge(self, other: Store, trials: list[Trial]) -> int:
        """Takes over the scores that only `other` has. Returns the number of those cells."""
        if not (other.path / "scores").is_dir():
            raise UserError(f"{other.path} has no scores folder: name a workdir that was run at this scale.")
        self.require_same_data(trials, other)
        added = 0
        for trial in trials:
            if new := other.scores(trial).keys() - self.scores(trial).keys():
                self.add(trial, other.scores(trial), other._stored(trial).signature)
                added += len(new)
        return added

    def require_same_data(self, trials: Iterable[Trial], *others: Store) -> dict[str, str]:
        """Returns each dataset's fingerprint. Scores on different copies could not be compared."""
        known: dict[str, str] = {}
        for trial in trials:
            for store in (self, *others):
                for cell, scored in store.scores(trial).items():
                    require_copy(known, cell.dataset, scored.fingerprint, store.path)
                    require_copy(known, trial.config.data.name, scored.trained_on, store.path)
        return known

    def estimate(self, seeds: Iterable[Trial], cell: Cell, metric: str = "accuracy") -> Estimate | None:
        """Each task's value in percent, averaged over the seeds that have it."""
        found = [self.scores(trial)[cell].metrics[metric] for trial in seeds if cell in self.scores(trial)]
        return Estimate(100 * np.mean(found, axis=0)) if found else None

    def all_scores(self, trial: Trial, cell: Cell) -> Scores:
        """As the evaluator gave them. Empty for a missing cell."""
        metrics = self.scores(trial)[cell].metrics if cell in self.scores(trial) else {}
        return {name: Estimate(np.array(values)) for name, values in metrics.items()}

    def _set_aside_if_stale(self, trial: Trial) -> None:
        if not self._stored(trial).is_stale:
            return
        with (workdir := self.workdir(trial)).locked():
            aside = Path(tempfile.mkdtemp(prefix=f"outdated-{trial.stem}-", dir=self.path))
            logger.warning("%s computes something else now, so its run moves to %s.", trial.name, aside)
            workdir.path.rename(aside / workdir.path.name)
            self._file(trial).rename(aside / self._file(trial).name)
        del self._read[trial]

    def _file(self, trial: Trial) -> Path:
        return self.path / "scores" / f"{trial.stem}-seed{trial.config.seed}-{trial.config.train.steps}.json"

    def _stored(self, trial: Trial) -> _File:
        if trial not in self._read:
            self._read[trial] = self._load(trial)
        return self._read[trial]

    def _load(self, trial: Trial) -> _File:
        path = self._file(trial)
        if not path.exists():
            return _File({})
        try:
            stored: dict[str, Any] = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise UserError(f"{path} was written by a newer fewshot-jax: upgrade to open it.")
            theirs = flat(completed(stored["config"]))
            cells = {Cell(**each.pop("cell")): Scored(**each) for each in stored["cells"]}
        except UserError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} cannot be read: restore it, or delete it to test its run again."
            ) from error
        if key := first_difference(flat(trial.config), theirs):
            raise UserError(f"{path} has another {key}: move it away, or choose another workdir.")
        recorded = stored.get("signature")
        return _File(cells, recorded, recorded is not None and not agree(recorded, signature(trial.config)))


def require_copy(known: dict[str, str], dataset: str, fingerprint: str, where: Path) -> None:
    if known.setdefault(dataset, fingerprint) != fingerprint:
        raise UserError(
            f"{where} would mix two copies of {dataset} (fingerprints {known[dataset]} and {fingerprint}): "
            "prepare it from the same source everywhere, or choose another workdir."
        )
