"""The docs' table of the classifier beside SetFit."""

import statistics
from collections.abc import Iterable, Mapping

from benchmarks.results import reported
from experiments.report import table

NAMES = {"sst5": "SST-5", "cr": "CR", "emotion": "Emotion", "ag_news": "AG News", "banking77": "Banking77"}


def beside_setfit() -> str:
    peer = {(row["dataset"], row["draw"]): row for row in reported("text-setfit")}
    lines = []
    for dataset, name in NAMES.items():
        ours = [row for row in reported("text-fewshot") if row["dataset"] == dataset]
        theirs = [peer[dataset, row["draw"]] for row in ours]
        accuracies = (_mean(rows, "accuracy") for rows in (theirs, ours))
        seconds = (_mean(rows, "fit_seconds") for rows in (theirs, ours[:1], ours[1:]))
        lines.append([name, str(len(ours)), *accuracies, *seconds])
    times = ["SetFit's fit, s", "Our first fit, s", "Later fits, s"]
    return table(["Dataset", "Draws", "SetFit", "Ours", *times], lines)


def _mean(rows: Iterable[Mapping[str, str]], column: str) -> str:
    values = [float(row[column]) for row in rows]
    return f"{statistics.mean(values):.1f}" if values else ""
