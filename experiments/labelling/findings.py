"""What a support set says of the classifier, and of itself."""

import collections

from fewshot_jax.classifier.fitted import Fitted
from fewshot_jax.data.files.delimited import BETWEEN_LABELS

from .rows import text

_MOST_NAMED = 20


def findings(fitted: Fitted) -> list[str]:
    support, classes = fitted.support, fitted.classes.tolist()
    counts = collections.Counter(label for row in fitted.rows for label in support.labels[row])
    listed = [f"{text(label)} ({counts[label]})" for label in classes[:_MOST_NAMED]]
    lines = [f"{len(classes)} classes: {', '.join(listed)}{' and more' * (len(classes) > _MOST_NAMED)}."]
    if not fitted.multilabel and any(BETWEEN_LABELS in text(label) for label in classes):
        lines.append(f"If {BETWEEN_LABELS} joins several labels, add --multilabel.")
    if fitted.state.adapted is None:
        return [*lines, "Their names alone decide. A few examples of each would test them, and add to them."]
    if copies := len(support.labels) - len(fitted.rows):
        lines.append(f"{copies} example(s) are copies of others in their class, and count once.")
    if fitted.state.tuning:
        lines.append(f"The encoder is tuned on {fitted.state.tuning.examples} examples.")
    elif fitted.state.names:
        lines.append(
            f"The examples give the classes' names a weight of {1 - fitted.state.names.weights[0]:.0%}."
        )
    return lines + _held_out(fitted)


def _held_out(fitted: Fitted) -> list[str]:
    hits, suspects, folds = fitted.review
    if not len(hits):
        return ["With two or more examples of a class, the accuracy could be estimated."]
    scheme = "Leave-one-out" if folds == len(fitted.rows) else f"{folds}-fold cross-validated"
    what = "share with all labels right" if fitted.multilabel else "accuracy"
    lines = [f"{scheme} {what}: {hits.mean():.0%} ({hits.sum()} of {len(hits)} examples)."]
    if not fitted.multilabel and hits.mean() <= 1 / len(fitted.classes):
        return [*lines, "That is no better than chance: trust neither the labels nor their confidences."]
    lines += [
        f"Mislabelled? {fitted.support.names[each.row]} looks like {each.likelier!r} ({each.confidence:.0%})."
        for each in suspects[:_MOST_NAMED]
    ]
    if len(suspects) > _MOST_NAMED:
        lines.append(f"{len(suspects) - _MOST_NAMED} more examples look mislabelled.")
    return lines
