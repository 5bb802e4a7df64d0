"""The ranking, as a table, a CSV file, a plot and a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import Bbox
from tabulate import tabulate

from experiments.outputs import replacing, write_csv, writing
from experiments.report import as_page, as_text, table
from fewshot_jax.analysis.calibration import Reliability
from fewshot_jax.config.build import build_learner, is_pretrained
from fewshot_jax.leaks import backbone_saw_classes
from fewshot_jax.study import Store, Trial

Row = dict[str, Any]

_COLUMNS = {
    "Method": "{method}",
    "Accuracy, %": "{accuracy:.1f} ± {ci95:.1f}",
    "Behind the first": "{behind:.1f} ± {behind_ci95:.1f}",
    "ECE": "{ece:.3f}",
    "NLL": "{nll:.2f}",
    "Training, s": "{train_seconds:.0f}",
    "A task, ms": "{task_ms:.1f}",
    "Transductive": "{transductive}",
}
_PROTOCOL = (
    "{dataset}, {ways}-way {shots}-shot, on the same {tasks} tasks of {split} classes with {queries} queries "
    "a class. Each method trained for {steps} steps with seed {seed}, on {backbone} with {filters} filters."
)
_COSTS = {"train_seconds": "Training, s", "task_ms": "Adapting to a task and answering it, ms"}
_LABEL_PLACES = [(x, y) for y in (0, 8, -8, 16, -16, 24, -24, 32, -32) for x in (5, -5)]


def standings(store: Store, trials: Sequence[Trial]) -> list[Row]:
    """A row for each finished trial, the best first."""
    found = {trial: each for trial in trials if (each := store.estimate([trial], trial.cells[0]))}
    ranked, rows = sorted(found, key=lambda trial: -found[trial].mean), []
    for trial in ranked:
        (cell,), config, behind = trial.cells, trial.config, found[ranked[0]] - found[trial]
        scored = store.scores(trial)[cell]
        figures: Row = {
            "accuracy": found[trial].mean,
            "ci95": found[trial].ci95,
            "behind": behind.mean,
            "behind_ci95": behind.ci95,
            "ece": Reliability.pooled(np.array(scored.metrics["bins"])).ece,
            "nll": np.mean(scored.metrics["loss"]),
            "train_seconds": scored.metrics["train_seconds"][0],
            "task_ms": 1000 * scored.metrics["task_seconds"][0],
        }
        pretrained = config.model.backbone if is_pretrained(config.model.backbone) else None
        protocol = {
            "transductive": any(scored.metrics.get("transductive", [build_learner(config).transductive])),
            "dataset": Path(cell.dataset).name,
            **{name: getattr(cell, name) for name in ("split", "ways", "shots", "queries", "tasks")},
            "backbone": config.model.backbone,
            "filters": config.model.filters,
            "steps": config.pretrain.steps + config.train.steps,
            "seed": config.seed,
            "fingerprint": scored.fingerprint,
            "device": scored.device,
            "backbone_saw_classes": backbone_saw_classes(pretrained, cell.dataset),
        }
        rows.append({"method": trial.name} | {k: round(float(v), 4) for k, v in figures.items()} | protocol)
    return rows


def write_report(rows: list[Row], methods: Sequence[str], folder: Path) -> tuple[str, Path]:
    """Returns the table as plain text, and the page's path."""
    cells = [
        [
            form.format(**row | {"transductive": "yes" if row["transductive"] else "no"})
            for form in _COLUMNS.values()
        ]
        for row in rows
    ]
    missing = [name for name in methods if name not in {row["method"] for row in rows}]
    first = {name: as_text(str(value)) for name, value in rows[0].items()}
    times = "processor time" if {row["device"] for row in rows} == {"cpu"} else "wall time on an accelerator"
    parts = [
        "# Leaderboard",
        _PROTOCOL.format(**first),
        table(list(_COLUMNS), cells),
        *([f"Missing: {', '.join(missing)}."] if missing else []),
        "Intervals are 95%, over tasks; they leave out how much another seed would differ. The distance from "
        f"the first is paired. Times are {times}, without compiling or validation.",
        "![Accuracy against cost](leaderboard.png)",
    ]
    markdown, page = "\n\n".join(parts) + "\n", folder / "leaderboard.html"
    folder.mkdir(exist_ok=True)
    write_csv(folder / "leaderboard.csv", list(rows[0]), (row.values() for row in rows))
    with replacing(folder / "leaderboard.png", "--workdir") as path:
        _plot(rows, path)
    for path, text in ((folder / "README.md", markdown), (page, as_page(markdown, "Leaderboard", folder))):
        with writing(path, "--workdir") as file:
            file.write(text)
    return tabulate(cells, list(_COLUMNS), disable_numparse=True), page


def _plot(rows: list[Row], path: Path) -> None:
    """The vertical axis is logarithmic in the error, to spread the best methods out."""
    figure = Figure(figsize=(13, 4 + len(rows) / 10), dpi=100)
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.1, top=0.97, wspace=0.14)
    errors = [max(100 - row["accuracy"], 0.1) for row in rows]
    for axes, (cost, title) in zip(figure.subplots(1, 2), _COSTS.items(), strict=True):
        costs = [row[cost] for row in rows]
        axes.scatter(costs, errors, 14, ["C1" if row["transductive"] else "C0" for row in rows])
        axes.set(xscale="log", yscale="log", xlabel=title, ylabel="Accuracy, %")
        axes.set(xlim=(min(costs) / 1.6, max(costs) * 1.6), ylim=(max(errors) * 1.1, min(errors) / 1.1))
        for axis, label in ((axes.xaxis, lambda x, _: f"{x:g}"), (axes.yaxis, lambda y, _: f"{100 - y:g}")):
            axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7) if axis is axes.yaxis else (1, 2, 5)))
            axis.set_major_formatter(label)
            axis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
        points = list(zip(costs, errors, strict=True))
        taken = [Bbox([spot - 3, spot + 3]) for spot in axes.transData.transform(points)]
        for row, point in zip(rows, points, strict=True):
            taken.append(_label(axes, row["method"], point, taken))
    figure.savefig(path, format="png")


def _label(axes: Axes, text: str, point: tuple[float, float], taken: list[Bbox]) -> Bbox:
    """Writes `text` in the nearest place beside `point` that is free."""
    label = axes.annotate(text, point, (0, 0), textcoords="offset points", fontsize=7, va="center")
    for x, y in _LABEL_PLACES:
        label.set(position=(x, y), ha="left" if x > 0 else "right")
        if not (box := label.get_window_extent()).count_overlaps(taken):
            break
    if y:
        line = {"arrowstyle": "-", "linewidth": 0.4, "color": "0.5", "shrinkA": 0}
        axes.annotate("", point, (x, y), textcoords="offset points", arrowprops=line)
    return box
