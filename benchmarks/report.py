"""The results file, and the table in the docs that is made from it."""

import csv
import statistics
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks.cases import CASES, Case
from benchmarks.protocol import TUNED_FORMS

Row = dict[str, Any]


def read_rows(path: Path) -> dict[str, Row]:
    if not path.exists():
        return {}
    with path.open(newline="") as file:
        return {
            row["case"]: {key: value for key, value in row.items() if value} for row in csv.DictReader(file)
        }


def write_rows(path: Path, rows: dict[str, Row]) -> None:
    ordered = [rows[case.name] for case in CASES if case.name in rows]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(
            file, list({key: None for row in ordered for key in row}), lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(ordered)


def table(device: str, rows: dict[str, Row]) -> str:
    """Markdown: one line per case, then the geometric means."""
    lines = [_line(device, case, rows[case.name]) for case in CASES if case.name in rows]
    means = {
        column: statistics.geometric_mean(ratios)
        for column in ("vs stock", "vs tuned", "vs `higher`")
        if (ratios := [line[column] for line in lines if line.get(column)])
    }
    lines.append({"Work": "**Geometric mean**"} | means)
    for line in lines:
        line.update({column: line[column] and f"{line[column]:.2f}x" for column in means})
    return tabulate(lines, "keys", "pipe", disable_numparse=True)


def with_table(text: str, mark: str, markdown: str) -> str:
    """A page's text with `markdown` between its comments `mark` and `/mark`."""
    before, rest = text.split(f"<!-- {mark} -->\n")
    return f"{before}<!-- {mark} -->\n{markdown}\n{rest[rest.index(f'<!-- /{mark} -->') :]}"


def _line(device: str, case: Case, row: Row) -> Row:
    seconds = {
        key.removesuffix("_seconds"): float(value) for key, value in row.items() if key.endswith("_seconds")
    }
    ours = seconds["jax"]
    ratios = {form: value / ours for form, value in seconds.items()}
    fastest = min(
        (form for form in TUNED_FORMS[device] if form in ratios), key=ratios.__getitem__, default=""
    )
    line = {
        "Work": f"{case.work} {case.method}",
        "Task": f"{case.size} px, {case.ways}-way {case.shots}-shot",
        **({"Seconds": f"{ours:.3f}"} if device == "cpu" else {"Milliseconds": f"{1000 * ours:.2f}"}),
        "vs stock": ratios["stock"],
        "vs tuned": ratios.get(fastest),
        "Fastest form": fastest,
        **({"vs `higher`": ratios.get("higher")} if device == "cpu" else {}),
        "Compile, s": f"{seconds['jax_first'] - ours:.0f}",
        "Peak MiB (stock)": f"{row['jax_peak_mib']} ({row['stock_peak_mib']})",
    }
    if device == "cpu":
        line["Of matmul limit"] = f"{case.flops / ours / (1e9 * float(row['matmul_gflops'])):.0%}"
    return line
