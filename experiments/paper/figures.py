"""The paper's three figures. Each is None while what it shows is missing."""

import itertools

import jax
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.manifold import TSNE

from fewshot_jax.analysis.cka import representations
from fewshot_jax.data import Preprocessing, load_dataset, native_size
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.errors import UserError
from fewshot_jax.model import Model

from .design import (
    COMPARED_BY_CKA,
    COMPARED_OVER_WAYS,
    FC100,
    MINI,
    WAYS,
    Variant,
    similarity_test,
)
from .results import Results

_PARTS = ("early", "penult", "head")
_DATASETS = {MINI: "miniImageNet", FC100: "FC100"}
_COLOURS = {method: f"C{index}" for index, method in enumerate(COMPARED_BY_CKA)}
_SAMPLES, _SAMPLE_SIDE = 8, 168


def cka_by_method(results: Results) -> Figure | None:
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    panels = itertools.product(_DATASETS, ((1, 1), (5, 5), (1, 5), (5, 1)))
    for axes, (dataset, (trained, tested)) in zip(
        figure.subplots(2, 4, sharex=True, sharey=True).flat, panels, strict=True
    ):
        for place, method in enumerate(COMPARED_BY_CKA):
            found = _similarities(results, method, trained, dataset, tested, 5)
            if found is not None:
                axes.bar(
                    np.arange(3) + (place - 2) * 0.17,
                    found[0],
                    0.16,
                    yerr=found[1],
                    color=_COLOURS[method],
                    label=method,
                )
        axes.set(
            title=f"{_DATASETS[dataset]}, {trained} → {tested} shots",
            xlim=(-0.5, 2.5),
            xticks=range(3),
            xticklabels=_PARTS,
        )
    return _finished(figure)


def cka_by_ways(results: Results) -> Figure | None:
    figure = Figure(figsize=(9.5, 3.2), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for method, (dataset, style) in itertools.product(
        COMPARED_OVER_WAYS, zip(_DATASETS, ("o-", "s--"), strict=True)
    ):
        found = {ways: _similarities(results, method, 1, dataset, 1, ways) for ways in WAYS}
        found = {ways: values for ways, values in found.items() if values is not None}
        for part, axes in enumerate(panels if found else ()):
            means, errors = np.array(list(found.values()))[:, :, part].T
            label = f"{method}, {_DATASETS[dataset]}"
            axes.errorbar(
                list(found), means, errors, fmt=style, color=_COLOURS[method], markersize=4, label=label
            )
            axes.set(title=_PARTS[part], xlabel="ways", xticks=WAYS)
    return _finished(figure)


def tsne(results: Results) -> Figure | None:
    """It needs the first seed's run itself, which merging does not bring."""
    trial = results.trials[Variant("npmaml")][0]
    workdir = results.store.workdir(trial)
    if workdir.latest.step() != results.scale.steps:
        return None
    model = Model.load(workdir.path)
    episodes = Episodes(load_dataset(MINI, model.preprocessing), "test", Fixed(ways=3, shots=1, queries=40))
    task = episodes.encoding.floats(jax.tree.map(lambda leaf: leaf[0], episodes.tasks(0, 0, 1)))
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    for axes, steps, when in zip(figure.subplots(1, 2), (0, 1), ("Before", "After"), strict=True):
        learner, labels = model.tester(3, steps=steps), task.query.targets
        arguments = (model.variables, task.support, task.query.inputs, jax.random.key(0))
        outputs = jax.device_get(jax.jit(representations, static_argnums=0)(learner, *arguments))
        points = TSNE(perplexity=20, random_state=0).fit_transform(outputs["penult"].reshape(len(labels), -1))
        for label, marker in enumerate("o^s"):
            axes.scatter(*points[labels == label].T, s=18, marker=marker, label=f"class {label + 1}")
        right = np.mean(outputs["head"].argmax(axis=1) == labels)
        axes.set(title=f"{when} the step: {right:.0%} right", xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def samples(results: Results) -> Figure | None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(2), _DATASETS.items(), strict=True):
        try:
            size = native_size(name)
            split = load_dataset(name, Preprocessing(size)).split("test")
        except UserError:
            return None
        firsts = split.take(np.cumsum(split.class_sizes)[:_SAMPLES] - 1)
        axes.imshow(
            np.hstack([np.asarray(Image.fromarray(image).resize((_SAMPLE_SIDE,) * 2)) for image in firsts])
        )
        axes.set_title(f"{title}, from {size} px")
        axes.axis("off")
    return figure


def _similarities(
    results: Results, method: str, trained: int, dataset: str, tested: int, ways: int
) -> np.ndarray | None:
    """[2, parts]: the means and their intervals."""
    found = [
        results.estimate(similarity_test(method, trained, dataset, tested, ways), part) for part in _PARTS
    ]
    return np.transpose([(each.mean, each.ci95) for each in found if each]) / 100 if all(found) else None


def _finished(figure: Figure) -> Figure | None:
    legend = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.supylabel("CKA (1 is unchanged)", fontsize="medium")
    if legend:
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure if legend else None
