"""Where these benchmarks' rows go."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from experiments.outputs import write_csv


def report(name: str, rows: list[dict[str, Any]]) -> None:
    print(tabulate(rows, "keys"))
    path = Path(__file__).parents[2] / f"results/labelling-{name}.csv"
    write_csv(path, list(rows[0]), (row.values() for row in rows))
