"""Labels a folder of images from a few examples of each class.

fewshot predict --support=examples --images=unlabelled --output=labels.csv --report=labels.html
"""

import collections
import logging
import signal
from pathlib import Path, PurePosixPath

import numpy as np
from absl import flags

from experiments import contact_sheet, outputs
from experiments.command import run
from experiments.contact_sheet import Row
from experiments.outputs import output_path, write_csv
from fewshot_jax import model
from fewshot_jax.classifier.estimator import FewShotClassifier
from fewshot_jax.data import folders, tables, trees
from fewshot_jax.data.entries import Entry
from fewshot_jax.errors import UserError
from fewshot_jax.paths import user_path
from fewshot_jax.runtime import tune_process

SUPPORT = flags.DEFINE_string(
    "support", None, "A folder with one folder of examples per class, or a table of them."
)
IMAGES = flags.DEFINE_string("images", None, "An image to label, or a folder of them, searched at any depth.")
OUTPUT = flags.DEFINE_string("output", None, "The CSV file to write: path, label, confidence.")
REPORT = flags.DEFINE_string("report", None, "An HTML file to write: the images by class, least sure first.")
MODEL = flags.DEFINE_string(
    "model", model.DEFAULT, "A Hugging Face name, a folder of weights, a shipped model or a workdir."
)
METHOD = flags.DEFINE_enum("method", None, model.METHODS, "By default a workdir's own, or else lda.")
THRESHOLD = flags.DEFINE_float("threshold", None, "Images with a lower confidence get no label.", 0, 1)
SAVE = flags.DEFINE_string("save", None, "A .safetensors file to save the fitted classifier in.")
CLASSIFIER = flags.DEFINE_string("classifier", None, "A saved classifier, in place of --support and --model.")
CACHE = flags.DEFINE_bool(
    "cache", None, "Keep embeddings on disk, so that the next run is quick. On, but for a saved classifier."
)
BACKBONE = flags.DEFINE_string("backbone", None, "The FILE.py:NAME of a model trained on your own module.")

logger = logging.getLogger("experiments.predict")

_MOST_DEVICES = 12  # Each holds its own copy of the weights.
_MOST_NAMED = 20


def main(argv: list[str]) -> None:
    del argv
    labels_images = bool(IMAGES.value and OUTPUT.value)
    only_saves = SAVE.value and not (IMAGES.value or OUTPUT.value or REPORT.value)
    if bool(SUPPORT.value) == bool(CLASSIFIER.value) or not (labels_images or only_saves):
        raise UserError("Give --support=DIR (or else --classifier=FILE), --images=DIR and --output=F.csv.")
    if CLASSIFIER.value and (flags.FLAGS["model"].present or METHOD.value):
        raise UserError("A saved classifier has its own model and method: leave out --model and --method.")
    inputs = (SUPPORT.value, CLASSIFIER.value)
    output = OUTPUT.value and output_path(OUTPUT.value, "--output", outputs.LABELS, inputs)
    report = REPORT.value and output_path(REPORT.value, "--report", outputs.CONTACT_SHEET)
    save = SAVE.value and output_path(SAVE.value, "--save", outputs.CLASSIFIER, inputs)
    paths = _image_paths(user_path(IMAGES.value)) if IMAGES.value else []
    support = _support(user_path(SUPPORT.value)) if SUPPORT.value else []

    tune_process(_MOST_DEVICES)
    classifier = _classifier(support)
    findings = _findings(classifier, support) if support else []
    for finding in findings:
        logger.info("%s", finding)
    if save:
        classifier.save(save)
        logger.info("Saved the classifier as %s.", save)
    if output:
        rows = _label(classifier, paths, output)
        if report:
            examples = [(entry.name, entry.label) for entry in support]
            contact_sheet.write(report, list(map(str, classifier.classes_)), rows, examples, findings)
            logger.info("Wrote %s.", report)


def _image_paths(path: Path) -> list[str]:
    if path.is_file():
        return [str(path)]
    tree = trees.folder_tree(path)
    if not (paths := [tree.describe(file) for file in tree.files if tree.is_image(file)]):
        raise UserError(f"{tree.root} holds no images: give a folder that does.")
    if others := [file for file in tree.files if not tree.is_image(file)]:
        logger.info("Passed over %d file(s) that are not images, such as %s.", len(others), others[0])
    return paths


def _support(path: Path) -> list[Entry]:
    is_table = path.is_file() and path.suffix.lower() in tables.SUFFIXES
    support = list((tables.table_source([path]) if is_table else folders.folder_source(path)).entries())
    labels = {entry.label for entry in support}
    for label in () if is_table else sorted(labels):
        if outer := [parent for parent in map(str, PurePosixPath(label).parents) if parent in labels]:
            raise UserError(
                f"{path} has images in both {outer[0]} and {label}: put one class in one folder, and "
                "different classes side by side."
            )
    return support


def _label(classifier: FewShotClassifier, paths: list[str], output: Path) -> list[Row]:
    rows: list[Row] = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for path, probabilities in zip(paths, classifier.stream_proba(paths), strict=True):
            rows.append(_row(path, probabilities, classifier))
    except KeyboardInterrupt:
        if rows:
            _write(rows, classifier, outputs.unfinished(output))
        raise
    if all(row.confidence is None for row in rows):
        raise UserError(f"None of the {len(rows)} image(s) can be read, so {output} was not written.")
    _write(rows, classifier, output)
    return rows


def _write(rows: list[Row], classifier: FewShotClassifier, output: Path) -> None:
    columns = {
        "path": [row.path for row in rows],
        "label": [row.label for row in rows],
        "confidence": ["" if row.confidence is None else f"{row.confidence:.4f}" for row in rows],
    }
    given = ["" if each is None else str(each) for each in classifier.example_labels(columns["path"])]
    if any(given):
        columns["example"] = list(given)
        logger.info(
            "%d image(s) are examples: the column `example` has their classes.", sum(map(bool, given))
        )
    write_csv(output, list(columns), zip(*columns.values(), strict=True))
    unlabelled = sum(row.label is None for row in rows)
    logger.info(
        "Wrote %d rows to %s%s.", len(rows), output, f", {unlabelled} without a label" * bool(unlabelled)
    )


def _classifier(support: list[Entry]) -> FewShotClassifier:
    if CLASSIFIER.value:
        classifier = FewShotClassifier.load(CLASSIFIER.value, bool(CACHE.value), BACKBONE.value)
    else:
        classifier = FewShotClassifier(
            MODEL.value, METHOD.value, cache=CACHE.value is not False, backbone=BACKBONE.value
        )
        classifier.fit([entry.name for entry in support], [entry.label for entry in support])
    return classifier if THRESHOLD.value is None else classifier.set_params(threshold=THRESHOLD.value)


def _findings(classifier: FewShotClassifier, support: list[Entry]) -> list[str]:
    """What the support set says of the classifier, and of itself."""
    hits, suspects = classifier.held_out_hits_, classifier.suspects_
    copies = len(support) - classifier.n_examples_
    counts = collections.Counter(entry.label for entry in support)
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
        f"Mislabelled? {support[each.row].name} looks like {each.likelier!r} ({each.confidence:.0%})."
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
