"""The classifier's accuracy on texts. `--data` has a folder of JSON Lines files for each set.

python -m benchmarks.text.accuracy --data=DATA --part=fewshot    # writes results/text-PART.csv
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

from benchmarks.results import report
from benchmarks.text import draws
from fewshot_jax import FewShotClassifier
from fewshot_jax.model import Model
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run

Row = dict[str, Any]

_ACCURATE = "sentence-transformers/all-mpnet-base-v2"
_VALIDATION = {"sst2": ("train", "dev"), "trec": ("train", "test")}
_FORMS: dict[str, dict[str, Any]] = {
    "default": {},
    "untuned": {"tune": False},
    "untuned, without names": {"tune": False, "names": False},
}


def measure(draw: draws.Draw, model: Model, **options: Any) -> tuple[Row, FewShotClassifier]:
    """Fitting starts from the loaded model, and embeds its examples anew."""
    classifier, start = (
        FewShotClassifier(model, cache=False, method="auto", **options),
        time.perf_counter(),
    )
    classifier.fit(*draw.examples)
    seconds = time.perf_counter() - start
    chances = classifier.set_params(cache=True).predict_proba(draw.test.texts)
    accuracy = np.mean(classifier.classes_[chances.argmax(axis=1)] == draw.test.labels)
    figures = {
        "accuracy": 100 * accuracy,
        "confidence": 100 * chances.max(axis=1).mean(),
        "fit_seconds": seconds,
    }
    figures["estimate"] = 100 * classifier.held_out_hits_.mean()
    return {"dataset": draw.dataset, "draw": draw.seed, "tuned": classifier.folds_ == 2} | {
        k: round(float(v), 2) for k, v in figures.items()
    }, classifier


def fewshot(data: Path) -> Iterator[Row]:
    """On SetFit's draws. A set's first draw is the slowest, as it compiles."""
    model = Model.load(draws.ENCODER)
    return (measure(draw, model)[0] for draw in draws.against_setfit(data))


def forms(data: Path) -> Iterator[Row]:
    model = Model.load(draws.ENCODER)
    for dataset, files in _VALIDATION.items():
        for draw in draws.sampled(data, dataset, *files, draws.SHOTS, draws.DRAWS, tested_texts=250):
            yield from (
                {"form": form} | measure(draw, model, **options)[0] for form, options in _FORMS.items()
            )


def intents(data: Path) -> Iterator[Row]:
    for name in (draws.ENCODER, _ACCURATE):
        model = Model.load(name)
        for dataset, shots in (("banking77", 5), ("banking77", 10), ("clinc150", 5), ("clinc150", 10)):
            row, classifier = measure(draw := draws.fixed(data, dataset, shots), model)
            known, others = draw.test.texts, draws.read(data, "clinc150", "oos/test").texts
            auroc = roc_auc_score([0] * len(known) + [1] * len(others), classifier.novelty(known + others))
            kept = {key: row[key] for key in ("dataset", "accuracy", "confidence", "estimate")}
            yield {"model": name, "shots": shots} | kept | {"out_of_scope_auroc": round(auroc, 3)}


_PARTS = {part.__name__: part for part in (fewshot, forms, intents)}
DATA = flags.DEFINE_string("data", None, "The sets.", required=True)
PART = flags.DEFINE_enum("part", "fewshot", list(_PARTS), "What to measure.")


def main(argv: list[str]) -> None:
    del argv
    tune_process(1)
    report(f"text-{PART.value}", list(_PARTS[PART.value](Path(DATA.value))))


if __name__ == "__main__":
    run(main)
