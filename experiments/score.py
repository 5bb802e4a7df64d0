"""Tests a classifier on labelled data: its accuracy, each class's recall, and what it confuses.

fewshot score --support=examples --test=checked
fewshot score --classifier=birds.safetensors --test=checked.csv --output=confusion.csv
"""

import collections
import logging
from collections.abc import Sequence

import numpy as np
from absl import flags
from scipy.stats import binomtest
from tabulate import tabulate

from fewshot_jax.classifier.embedder import readable
from fewshot_jax.classifier.fitted import Fitted
from fewshot_jax.classifier.labels import membership
from fewshot_jax.classifier.rule import Rule
from fewshot_jax.errors import UserError
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.runtime.paths import user_path

from . import outputs
from .labelling import classifier_flags
from .labelling.classifier_flags import CLASSIFIER, SUPPORT
from .labelling.rows import text

flags.adopt_module_key_flags(classifier_flags)
TEST = flags.DEFINE_string("test", None, "The labelled data to test on, in any form that --support takes.")
OUTPUT = flags.DEFINE_string("output", None, "A CSV file to write: each class's figures and confusion row.")

logger = logging.getLogger("experiments.score")

_MOST_COLUMNS, _MOST_CONFUSIONS = 12, 15
_NONE = "(no label)"


def main(argv: list[str]) -> None:
    del argv
    if not (classifier_flags.are_given() and TEST.value):
        raise UserError("Give --test, and --support (or --classes, or --classifier).")
    inputs = (SUPPORT.value, CLASSIFIER.value, TEST.value)
    output = OUTPUT.value and outputs.output_path(OUTPUT.value, "--output", outputs.CONFUSION, inputs)
    tune_process(1)
    fitted, rule = classifier_flags.opened(TEST.value)
    rule.require_valid(fitted := classifier_flags.with_support(fitted)[0])
    names, truth, marks = _tested(fitted, rule, TEST.value)

    known = len(fitted.classes)
    # For an input of no known class, the right answer is no label.
    hits = (truth[:, :known] == marks[:, :known]).all(axis=1)
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    what = "All labels right" if fitted.multilabel else "Accuracy"
    print(f"{what}: {hits.mean():.1%} ({hits.sum()} of {len(hits)}; 95% interval {low:.1%} to {high:.1%}).")
    header, rows = _by_class(names, known, truth, marks)
    print(f"\n{tabulate(rows, header, disable_numparse=True, colglobalalign='right', colalign=['left'])}")
    if not fitted.multilabel:
        columns, counts = [*names[:known], _NONE], np.zeros((len(names), known + 1), int)
        np.add.at(counts, (truth.argmax(axis=1), np.where(marks.any(axis=1), marks.argmax(axis=1), known)), 1)
        print(f"\n{_confusions(names, columns, counts)}")
        header, rows = header + columns, [[*row, *each] for row, each in zip(rows, counts, strict=True)]
    if output:
        outputs.write_csv(output, header, rows)
        logger.info("Wrote %s.", output)


def _tested(fitted: Fitted, rule: Rule, path: str) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The classifier's classes and then any others; the true and the given marks, bool [inputs, those]."""
    test, labels = classifier_flags.labelled(fitted, user_path(path))
    answers = readable(fitted.answers(test.items, classifier_flags.uses_cache()))
    true, given = collections.defaultdict[object, set[str]](set), {}
    left_out = 0
    for index, (own, answer) in enumerate(zip(labels, answers, strict=True)):
        left_out += answer.example is not None
        if answer.example is None:
            key = (
                fitted.multilabel and answer.identity
            ) or index  # A file may lie in several classes' folders.
            true[key].update(map(text, own))
            given[key] = rule.marks(fitted, answer)
    if not given:
        raise UserError(f"Every input in {path} is one of the examples: test on others.")
    if left_out:
        logger.warning("%d of the inputs are examples, and are left out.", left_out)
    names = list(map(text, fitted.classes.tolist()))
    if others := sorted(set().union(*true.values()) - set(names)):
        logger.warning(
            "The classifier lacks %d of the classes, such as %r. For those, only no label is right.",
            *(len(others), others[0]),
        )
    truth = membership(list(true.values()), np.array(names + others))
    return names + others, truth, np.pad(list(given.values()), ((0, 0), (0, len(others))))


def _by_class(
    names: Sequence[str], known: int, truth: np.ndarray, marks: np.ndarray
) -> tuple[list[str], list[list[object]]]:
    def share(part: int, whole: int) -> str:
        return f"{100 * part / whole:.1f}" if whole else ""

    both = (truth & marks).sum(axis=0)
    both[known:] = truth[~marks.any(axis=1), known:].sum(axis=0)
    figures = zip(names, both, truth.sum(axis=0), marks.sum(axis=0), strict=True)
    rows: list[list[object]] = [
        [name, true, share(hit, true), share(hit, given)] for name, hit, true, given in figures
    ]
    return ["class", "inputs", "recall", "precision"], rows


def _confusions(names: Sequence[str], columns: Sequence[str], counts: np.ndarray) -> str:
    """The matrix or, where that would be too wide, its largest mistakes."""
    if len(columns) <= _MOST_COLUMNS:
        shown = len(columns) - (not counts[:, -1].any())
        rows = [[name, *row[:shown]] for name, row in zip(names, counts, strict=True)]
        return tabulate(rows, ["true \\ given", *columns[:shown]], disable_numparse=[0])
    pairs = [
        (-counts[a, b], names[a], columns[b])
        for a, b in np.argwhere(counts).tolist()
        if names[a] != columns[b]
    ]
    rows = [[true, given, -count] for count, true, given in sorted(pairs)[:_MOST_CONFUSIONS]]
    return tabulate(rows, ["true", "most often given", "inputs"], disable_numparse=True)


if __name__ == "__main__":
    run(main)
