"""Where the benchmarks' rows go."""

import csv
from pathlib import Path
from typing import Any

from tabulate import tabulate

from experiments.outputs import write_csv


def report(name: str, rows: list[dict[str, Any]]) -> None:
    """Prints the rows, and writes them as `results/NAME.csv`."""
    print(tabulate(rows, "keys"))
    write_csv(_path(name), list(rows[0]), (row.values() for row in rows))


def reported(name: str) -> list[dict[str, str]]:
    """The rows of `results/NAME.csv`, as text."""
    return list(csv.DictReader(_path(name).read_text(encoding="utf-8").splitlines()))


def _path(name: str) -> Path:
    return Path(__file__).parents[1] / f"results/{name}.csv"
