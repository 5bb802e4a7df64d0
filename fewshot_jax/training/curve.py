"""The learning curve."""

from pathlib import Path

_NOT_DRAWN = ("step", "gradient_norm", "update_norm")


def plot_curve(rows: list[dict[str, float]], path: Path) -> None:
    """Draws the rows of `metrics.jsonl` as a PNG."""
    from matplotlib.figure import Figure  # Only here, as it is slow to import.

    names = sorted(
        (name for name in rows[0] if name not in _NOT_DRAWN and "val_" not in name), key="loss".__ne__
    )
    figure = Figure(figsize=(4.5 * len(names), 3.2), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        for label, key, style in (("training", name, "-"), ("validation", f"val_{name}", "o-")):
            if points := [(row["step"], row[key]) for row in rows if key in row]:
                axes.plot(*zip(*points, strict=True), style, label=label, markersize=4)
        axes.set(xlabel="step", ylabel=name)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, format="png", dpi=120)
