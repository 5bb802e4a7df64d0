"""Labels images, vectors or signals from a few examples of each class.

fewshot predict --support=examples --images=unlabelled --output=labels.csv --report=labels.html
fewshot predict --model=runs/beats --support=examples.npz --inputs=new.npz --output=labels.csv
"""

import collections
import logging
import signal
from pathlib import Path

import numpy as np
from absl import flags

from fewshot_jax.classifier.estimator import FewShotClassifier
from fewshot_jax.data.encoding import Items, Reader
from fewshot_jax.data.loading import reader_for
from fewshot_jax.errors import UserError
from fewshot_jax.model import DEFAULT, Model
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.runtime.paths import user_path

from . import contact_sheet, model_flags, outputs
from .contact_sheet import Row
from .outputs import output_path, write_csv

SUPPORT = flags.DEFINE_string(
    "support", None, "The labelled examples: a folder for each class, a table or an .npz file."
)
IMAGES = flags.DEFINE_string(
    "images", None, "What to label: an image, a folder of them at any depth, or a file of rows."
)
flags.DEFINE_alias("inputs", "images")
flags.adopt_module_key_flags(model_flags)
OUTPUT = flags.DEFINE_string("output", None, "The CSV file to write: path, label, confidence.")
REPORT = flags.DEFINE_string("report", None, "An HTML file to write: the images by class, least sure first.")
MODEL = flags.DEFINE_string(
    "model", DEFAULT, "A Hugging Face name, a folder of weights, a shipped model or a workdir."
)
THRESHOLD = flags.DEFINE_float("threshold", None, "Inputs with a lower confidence get no label.", 0, 1)
SAVE = flags.DEFINE_string("save", None, "A .safetensors file to save the fitted classifier in.")
CLASSIFIER = flags.DEFINE_string("classifier", None, "A saved classifier, in place of --support and --model.")
CACHE = flags.DEFINE_bool(
    "cache", None, "Keep embeddings on disk, so that the next run is quick. On, but for a saved classifier."
)

logger = logging.getLogger("experiments.predict")

_MOST_DEVICES = 12  # Each holds its own copy of the weights.
_MOST_NAMED = 20


def main(argv: list[str]) -> None:
    del argv
    labels_images = bool(IMAGES.value and OUTPUT.value)
    only_saves = SAVE.value and not (IMAGES.value or OUTPUT.value or REPORT.value)
    if bool(SUPPORT.value) == bool(CLASSIFIER.value) or not (labels_images or only_saves):
        raise UserError(
            "Give all three of --support (or else --classifier), --images (or --inputs) and --output."
        )
    if CLASSIFIER.value and (flags.FLAGS["model"].present or model_flags.METHOD.value):
        raise UserError("A saved classifier has its own model and method: leave out --model and --method.")
    inputs = (SUPPORT.value, CLASSIFIER.value, IMAGES.value)
    output = OUTPUT.value and output_path(OUTPUT.value, "--output", outputs.LABELS, inputs)
    report = REPORT.value and output_path(REPORT.value, "--report", outputs.CONTACT_SHEET)
    save = SAVE.value and output_path(SAVE.value, "--save", outputs.CLASSIFIER, inputs)
    tune_process(_MOST_DEVICES)
    backbone, trust = model_flags.BACKBONE.value, model_flags.trusted()
    if CLASSIFIER.value:
        classifier = FewShotClassifier.load(CLASSIFIER.value, bool(CACHE.value), backbone, trust)
        reader, support = classifier.reader, Items((), ())
    else:
        opened = Model.load(MODEL.value, backbone=backbone, trust=trust).using(model_flags.METHOD.value)
        classifier = FewShotClassifier(opened, cache=CACHE.value is not False)
        support = (reader := reader_for(opened.encoding)).labelled(user_path(SUPPORT.value or ""))
    queries = reader.unlabelled(user_path(IMAGES.value)) if IMAGES.value else Items((), ())
    if report and type(reader).thumbnail is Reader.thumbnail:
        raise UserError(f"A report cannot show {reader.encoding.kind}: leave out --report.")

    if THRESHOLD.value is not None:
        classifier.set_params(threshold=THRESHOLD.value)
    findings = _findings(classifier.fit(support.items, support.labels), support) if support.items else []
    for finding in findings:
        logger.info("%s", finding)
    if save:
        classifier.save(save)
        logger.info("Saved the classifier as %s.", save)
    if output:
        rows = _label(classifier, queries, output)
        if report:
            examples = list(zip(support.names, support.labels, strict=True))
            contact_sheet.write(
                report, list(map(str, classifier.classes_)), rows, examples, findings, reader.thumbnail
            )
            logger.info("Wrote %s.", report)


def _label(classifier: FewShotClassifier, queries: Items, output: Path) -> list[Row]:
    rows: list[Row] = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for path, probabilities in zip(queries.names, classifier.stream_proba(queries.items), strict=True):
            rows.append(_row(path, probabilities, classifier))
    except KeyboardInterrupt:
        if rows:
            _write(rows, classifier, queries, outputs.unfinished(output))
        raise
    if all(row.confidence is None for row in rows):
        raise UserError(f"None of the {len(rows)} input(s) can be read, so {output} was not written.")
    _write(rows, classifier, queries, output)
    return rows


def _write(rows: list[Row], classifier: FewShotClassifier, queries: Items, output: Path) -> None:
    columns = {
        "path": [row.path for row in rows],
        "label": [row.label for row in rows],
        "confidence": ["" if row.confidence is None else f"{row.confidence:.4f}" for row in rows],
    }
    given = [
        "" if each is None else str(each) for each in classifier.example_labels(queries.items[: len(rows)])
    ]
    if any(given):
        columns["example"] = list(given)
        logger.info(
            "%d input(s) are examples: the column `example` has their classes.", sum(map(bool, given))
        )
    write_csv(output, list(columns), zip(*columns.values(), strict=True))
    unlabelled = sum(row.label is None for row in rows)
    logger.info(
        "Wrote %d rows to %s%s.", len(rows), output, f", {unlabelled} without a label" * bool(unlabelled)
    )


def _findings(classifier: FewShotClassifier, support: Items) -> list[str]:
    """What the support set says of the classifier, and of itself."""
    hits, suspects = classifier.held_out_hits_, classifier.suspects_
    copies = len(support.items) - classifier.n_examples_
    counts = collections.Counter(support.labels)
    listed = [f"{label} ({count})" for label, count in sorted(counts.items())[:_MOST_NAMED]]
    findings = [f"{len(counts)} classes: {', '.join(listed)}{' and more' * (len(counts) > _MOST_NAMED)}."]
    findings += [f"{copies} example(s) are copies of others in their class, and count once."] * bool(copies)
    if not len(hits):
        return [*findings, "With two or more examples of a class, the accuracy could be estimated."]
    scheme = (
        "Leave-one-out"
        if classifier.folds_ == classifier.n_examples_
        else f"{classifier.folds_}-fold cross-validated"
    )
    findings += [f"{scheme} accuracy: {hits.mean():.0%} ({hits.sum()} of {len(hits)} examples)."]
    if hits.mean() <= 1 / len(classifier.classes_):
        return [*findings, "That is no better than chance: trust neither the labels nor their confidences."]
    findings += [
        f"Mislabelled? {support.names[each.row]} looks like {each.likelier!r} ({each.confidence:.0%})."
        for each in suspects[:_MOST_NAMED]
    ]
    if len(suspects) > _MOST_NAMED:
        findings.append(f"{len(suspects) - _MOST_NAMED} more examples look mislabelled.")
    return findings


def _row(path: str, probabilities: np.ndarray | UserError, classifier: FewShotClassifier) -> Row:
    if isinstance(probabilities, UserError):
        logger.warning("%s", probabilities)
        return Row(path, None, None)
    label, confidence = str(classifier.classes_[probabilities.argmax()]), float(probabilities.max())
    return Row(path, label if confidence >= classifier.threshold else None, confidence)


if __name__ == "__main__":
    run(main)
