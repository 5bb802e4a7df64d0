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

from fewshot_jax.config.build import build_learner, is_pretrained
from fewshot_jax.data.leaks import backbone_saw_classes
from fewshot_jax.study import Store, Trial
from fewshot_jax.targets import Estimate, Target

from ..outputs import replacing, write_csv, writing
from ..report import as_page, as_text, table

Row = dict[str, Any]

_PROTOCOL = (
    "{dataset}, {shape}, on the same {tasks} tasks of the {split} split with {queries} queries a class. "
    "Each method trained for {steps} steps with seed {seed}, on {backbone} with {filters} filters."
)
_COSTS = {"train_seconds": "Training, s", "task_ms": "Adapting to a task and answering it, ms"}
_LABEL_PLACES = [(x, y) for y in (0, 8, -8, 16, -16, 24, -24, 32, -32) for x in (5, -5)]


def standings(store: Store, trials: Sequence[Trial], target: Target) -> list[Row]:
    """A row for each finished trial, the best first."""
    scores = {trial: each for trial in trials if (each := store.all_scores(trial, trial.cells[0]))}
    errors = {trial: Estimate(target.error(target.per_task(each).per_task)) for trial, each in scores.items()}
    ranked, rows = sorted(errors, key=lambda trial: errors[trial].mean), []
    for trial in ranked:
        (cell,), config, behind = trial.cells, trial.config, errors[trial] - errors[ranked[0]]
        scored, details = store.scores(trial)[cell], target.figures(scores[trial])
        figures: Row = {
            **{name: details.pop(name) for name in (target.headline, "ci95")},
            "behind": behind.mean,
            "behind_ci95": behind.ci95,
            **dict(sorted(details.items())),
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
        rows.append(
            {"method": trial.name}
            | {k: "" if v is None else float(f"{v:.6g}") for k, v in figures.items()}
            | protocol
        )
    return rows


def write_report(rows: list[Row], methods: Sequence[str], target: Target, folder: Path) -> tuple[str, Path]:
    """Returns the table as plain text, and the page's path."""
    columns = [_columns(row, target) for row in rows]
    header, cells = list(columns[0]), [list(each.values()) for each in columns]
    missing = [name for name in methods if name not in {row["method"] for row in rows}]
    first = {name: as_text(str(value)) for name, value in rows[0].items()}
    times = "processor time" if {row["device"] for row in rows} == {"cpu"} else "wall time on an accelerator"
    parts = [
        "# Leaderboard",
        _PROTOCOL.format(
            **first, shape=f"{first['ways']}-way " * (rows[0]["ways"] > 1) + f"{first['shots']}-shot"
        ),
        table(header, ([as_text(cell) for cell in each] for each in cells)),
        *([f"Missing: {as_text(', '.join(missing))}."] if missing else []),
        "Intervals are 95%, over tasks; they leave out how much another seed would differ. The distance from "
        f"the first is paired. Times are {times}, without compiling or validation.",
        "![Scores against cost](leaderboard.png)",
    ]
    markdown, page = "\n\n".join(parts) + "\n", folder / "leaderboard.html"
    folder.mkdir(exist_ok=True)
    write_csv(folder / "leaderboard.csv", list(rows[0]), (row.values() for row in rows))
    with replacing(folder / "leaderboard.png", "--workdir") as path:
        _plot(rows, target, path)
    for path, text in ((folder / "README.md", markdown), (page, as_page(markdown, "Leaderboard", folder))):
        with writing(path, "--workdir") as file:
            file.write(text)
    return tabulate(cells, header, disable_numparse=True), page


def _columns(row: Row, target: Target) -> dict[str, str]:
    def shown(name: str, like: str) -> str:
        return format(row[name], target.formats[like]) if row[name] != "" else ""

    best, details = target.headline, [name for name in row if name in target.formats][2:]
    return {
        "Method": row["method"],
        target.title: f"{shown(best, best)} ± {shown('ci95', 'ci95')}",
        "Behind the first": f"{shown('behind', best)} ± {shown('behind_ci95', 'ci95')}",
        **{name.upper() if len(name) <= 3 else name.title(): shown(name, name) for name in details},
        "Training, s": f"{row['train_seconds']:.1f}",
        "A task, ms": f"{row['task_ms']:.1f}",
        "Transductive": "yes" if row["transductive"] else "no",
    }


def _plot(rows: list[Row], target: Target, path: Path) -> None:
    """The vertical axis is logarithmic in the error, to spread the best methods out."""
    figure = Figure(figsize=(13, 4 + len(rows) / 10), dpi=100)
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.1, top=0.97, wspace=0.14)
    errors = [target.error(row[target.headline]) for row in rows]
    errors = [error if 0 < error < np.inf else max(0.1, min(errors)) for error in errors]
    for axes, (cost, title) in zip(figure.subplots(1, 2), _COSTS.items(), strict=True):
        costs = [row[cost] for row in rows]
        axes.scatter(costs, errors, 14, ["C1" if row["transductive"] else "C0" for row in rows])
        axes.set(xscale="log", yscale="log", xlabel=title, ylabel=target.title)
        axes.set(xlim=(min(costs) / 1.6, max(costs) * 1.6), ylim=(max(errors) * 1.1, min(errors) / 1.1))
        for axis, label in (
            (axes.xaxis, lambda x, _: f"{x:g}"),
            (axes.yaxis, lambda y, _: f"{target.error(y):g}"),
        ):
            axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7) if axis is axes.yaxis else (1, 2, 5)))
            axis.set_major_formatter(label)
            axis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
        points = list(zip(costs, errors, strict=True))
        taken = [Bbox([spot - 3, spot + 3]) for spot in axes.transData.transform(points)]
        for row, point in zip(rows, points, strict=True):
            taken.append(_label(axes, row["method"].replace("$", r"\$"), point, taken))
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
