"""Draws the README's picture: python -m benchmarks.readme_figure --workdir=runs/npmaml"""

import numpy as np
from absl import flags
from matplotlib.figure import Figure

import fewshot_jax
from fewshot_jax.runtime.command import run

WORKDIR = flags.DEFINE_string("workdir", None, "A run of configs/npmaml.py. By default one is trained.")

_WAYS, _QUERIES, _PER_CLASS = 5, 8, 20


def main(argv: list[str]) -> None:
    del argv
    trained = fewshot_jax.train("npmaml", "omniglot", workdir=WORKDIR.value)
    split = fewshot_jax.load_dataset("omniglot").split("test")
    classes = np.random.default_rng(0).choice(
        len(split.class_names) // 4, _WAYS, replace=False
    )  # upright ones
    images = ~split.take(classes[:, None] * _PER_CLASS + np.arange(1 + _QUERIES))[..., 0]
    queries, truth = np.concatenate(images[:, 1:]), np.arange(_WAYS).repeat(_QUERIES)
    found = fewshot_jax.FewShotClassifier(trained.model).fit(images[:, 0], range(_WAYS)).predict(queries)

    width = 2 + np.bincount(found).max()
    figure = Figure(figsize=(0.55 * width, 0.55 * _WAYS + 0.3), layout="constrained")
    grid = figure.subplots(_WAYS, int(width))
    for axes in grid.flat:
        axes.axis("off")
    for label, row in enumerate(grid):
        row[0].imshow(images[label, 0], cmap="gray")
        for axes, index in zip(row[2:], np.flatnonzero(found == label), strict=False):
            axes.imshow(queries[index], cmap="gray" if truth[index] == label else "Reds_r")
    figure.suptitle(
        "One example, and the queries given its label (mistakes in red)", fontsize=9, x=0.01, ha="left"
    )
    figure.savefig("docs/readme.png", dpi=110)


if __name__ == "__main__":
    run(main)
