"""What a workdir has measured, and the CSV files that record it."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import Estimate
from fewshot_jax.study import Cell, Store, Trial

from ..outputs import write_csv
from ..report import Found, Summary
from . import design
from .design import Scale, Test, Variant
from .questions import questions

Row = dict[str, Any]
_MEASURED = ("accuracy", "ci95", "seeds", "train_steps", "transductive", "device", "settings")


def parts(scale: Scale) -> dict[str, list[Test]]:
    asked = {
        name: [test for row in question.rows.values() for entry in row.values() for test in entry if test]
        for name, question in questions(scale).items()
    }
    return {
        "tables": list(map(design.published_test, design.published())),
        "figures": design.figure_tests(),
        **asked,
    }


class Results:
    def __init__(self, scale: Scale, store: Store) -> None:
        self.scale, self.store = scale, store
        self.trials = design.trials(scale, (test for tests in parts(scale).values() for test in tests))
        self._digests = {variant: variant.digest(scale) for variant in self.trials}
        self._recorded: dict[tuple[Variant, Cell], Row] = {}

    @property
    def all_trials(self) -> list[Trial]:
        return [trial for seeds in self.trials.values() for trial in seeds]

    def estimate(self, test: Test, metric: str = "accuracy") -> Estimate | None:
        return self.store.estimate(self.trials[test.variant], test.cell(self.scale), metric)

    def found(self, test: Test, metric: str = "accuracy") -> Found:
        """This workdir's estimate or, failing that, the accuracy that `write` met in the CSV files."""
        if (estimate := self.estimate(test, metric)) or metric != "accuracy":
            return estimate
        row = self.recorded(test)
        return Summary(float(row["accuracy"]), float(row["ci95"])) if row else None

    def recorded(self, test: Test) -> Row:
        return self._recorded.get((test.variant, test.cell(self.scale)), {})

    def measured(self, test: Test) -> Row:
        """The columns that say what was found and how. It is empty for a missing cell."""
        if (accuracy := self.estimate(test)) is None:
            return {}
        seeds, cell = self.trials[test.variant], test.cell(self.scale)
        scored = [scores[cell] for scores in map(self.store.scores, seeds) if cell in scores]
        devices = "; ".join(sorted({each.device for each in scored}))
        values = (f"{accuracy.mean:.2f}", f"{accuracy.ci95:.2f}", len(scored), self.scale.steps)
        origin = (seeds[0].config.model.norm == "batch", devices, self._digests[test.variant])
        return dict(zip(_MEASURED, (*values, *origin), strict=True))

    def write(self, folder: Path) -> None:
        tables = [(design.published_test(row), row) for row in design.published()]
        self._update(folder / f"{self.scale.label}.csv", tables)
        self._update(folder / f"{self.scale.label}_questions.csv", list(self._question_rows()))

    def _question_rows(self) -> Iterator[tuple[Test, Row]]:
        asked, shown = parts(self.scale), ("dataset", "split", "shots", "steps", "native_size", "tasks")
        for test in dict.fromkeys(test for name in questions(self.scale) for test in asked[name]):
            cell = test.cell(self.scale)
            yield test, {"run": test.variant.name} | {name: getattr(cell, name) for name in shown}

    def _update(self, path: Path, tests: list[tuple[Test, Row]]) -> None:
        """Writes the measured rows, but keeps the file's that are not among them or have more seeds.

        A row of other settings stays until it is measured again, and is not reported.
        """
        columns = list(dict.fromkeys([*tests[0][1], *_MEASURED]))

        def cell(row: Row) -> tuple[str, ...]:
            return tuple(str(row[column]) for column in columns if column not in _MEASURED)

        merged = {cell(row): row | measured for test, row in tests if (measured := self.measured(test))}
        try:
            for old in csv.DictReader(path.read_text("utf-8-sig").splitlines()) if path.exists() else ():
                if list(old := old | {"settings": old.get("settings", "")}) != columns:
                    raise ValueError("it has other columns")
                old |= {"seeds": int(old["seeds"])}
                if not all(math.isfinite(float(old[column])) for column in ("accuracy", "ci95")):
                    raise ValueError("a figure is not a number")
                new = merged.get(cell(old))
                if not new or (old["settings"] == new["settings"] and old["seeds"] > new["seeds"]):
                    merged[cell(old)] = old
            if merged:
                path.parent.mkdir(parents=True, exist_ok=True)
        except (OSError, ValueError, TypeError) as error:
            raise UserError(
                f"Cannot update {path} ({error}): move it away or choose another --results."
            ) from error
        if merged:
            write_csv(path, columns, (row.values() for row in merged.values()))
        for test, row in tests:
            if (found := merged.get(cell(row))) and found["settings"] == self._digests[test.variant]:
                self._recorded[test.variant, test.cell(self.scale)] = found
