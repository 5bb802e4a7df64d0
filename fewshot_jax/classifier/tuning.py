"""Tunes a text classifier's encoder on its examples, unless held-out ones say that this does harm.

A tuned encoder has seen its examples, so leaving one out of the head would flatter it. Instead each half of
the examples is labelled by a classifier that was tuned and fitted on the other half.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fewshot_jax.classifier import novelty, steps
from fewshot_jax.classifier.decision import LEAST_CHANCE, Tuning
from fewshot_jax.classifier.embedder import Embedded
from fewshot_jax.classifier.fitted import Answer, Fitted
from fewshot_jax.classifier.labels import Labels, membership
from fewshot_jax.classifier.review import review
from fewshot_jax.classifier.support import Support
from fewshot_jax.heads import Selected
from fewshot_jax.learners.calibrated import HeldOut, TemperaturePrior, correction
from fewshot_jax.nets.sentence_encoder import SentenceEncoder
from fewshot_jax.task import Examples

MOST_CLASSES, FEWEST_SHOTS = 16, 4  # With more classes, a batch has too few pairs within one.
_GOOD_ENOUGH = 0.95  # The accuracy that leaves the steps nothing to gain.
_MOST_IN_A_HALF = 200
_PRIOR = TemperaturePrior(0, 0, width=0.5, unsuited=0.75)


class _Examples(NamedTuple):
    """The distinct ones, in an order that their content decides."""

    rows: np.ndarray  # In the support set.
    tokens: list[np.ndarray]
    targets: np.ndarray
    halves: np.ndarray  # bool


def learn(
    earlier: Fitted, items: Sequence[Any], labels: Labels, names: Sequence[str] = (), cache: bool = True
) -> Fitted:
    """`Fitted.learn`, which for a first set of texts goes on to tune the encoder."""
    frozen = earlier.learn(items, labels, names, cache)
    if len(earlier.support.labels) or not _may_gain(frozen):
        return frozen
    examples = _examples(frozen, items)
    parts = [np.flatnonzero(examples.halves == half)[:_MOST_IN_A_HALF] for half in (False, True)]
    plain, tuned = list[Answer](), list[Answer]()
    for shown, held in (parts[::-1], parts):
        plain += _answers(frozen, frozen.support, examples.rows[shown], examples.rows[held])
        blank = _stepped(frozen, examples, shown)
        rows = examples.rows[np.append(shown, held)]
        support = _embedded(blank, items, rows)
        tuned += _answers(blank, support, *np.split(np.arange(len(rows)), [len(shown)]))

    judged = np.concatenate(parts)
    targets = examples.targets[judged]
    before, after = (np.log([x.probabilities.clip(LEAST_CHANCE) for x in each]) for each in (plain, tuned))
    changes = (after.argmax(axis=1) == targets).astype(int) - (before.argmax(axis=1) == targets)
    # Half the examples understate the gain, so the steps may fall short by a standard error.
    if changes.sum() < -np.sqrt(np.abs(changes).sum()):
        return frozen

    everyone = np.ones(len(judged), bool)
    factor = correction(after, Examples(after, targets, ways=len(frozen.classes)), everyone, _PRIOR)  # type: ignore[arg-type]
    limit = novelty.threshold(np.nan_to_num([each.novelty for each in tuned]))
    tuning = Tuning(np.array(len(items)), np.asarray(factor, np.float32), np.array(limit, np.float32))
    blank = _stepped(frozen, examples, np.arange(len(examples.rows)))
    whole = _embedded(blank, items, np.arange(len(items)))
    held_out = HeldOut(tuning.factor * after, everyone)  # type: ignore[arg-type]
    found = review(held_out, targets, frozen.classes.tolist(), examples.rows[judged], len(parts))
    return blank.replacing(state=blank.state._replace(tuning=tuning)).fit(whole).replacing(review=found)


def _may_gain(frozen: Fitted) -> bool:
    model, hits, ways = frozen.model, frozen.review.hits, len(frozen.classes)
    is_encoder = model.network is not None and isinstance(model.network.architecture, SentenceEncoder)
    if not is_encoder or model.method != Selected.name or frozen.multilabel or ways > MOST_CLASSES:
        return False
    sizes = membership([frozen.support.labels[row] for row in frozen.rows], frozen.classes).sum(axis=0)
    return sizes.min() > 1 and sizes.mean() >= FEWEST_SHOTS and hits.mean() < _GOOD_ENOUGH


def _examples(frozen: Fitted, items: Sequence[Any]) -> _Examples:
    support, reader = frozen.support, frozen.reader
    rows = np.array(sorted(frozen.rows, key=lambda row: (support.identities[row], support.labels[row])))
    marks = membership([support.labels[row] for row in rows], frozen.classes)
    tokens = [reader.encode(reader.read(items[row], ""), "") for row in rows]
    ranks = np.cumsum(marks, axis=0)[marks]
    # Each class's first examples come first, so that a sample from the start has them all.
    order = np.argsort(ranks, stable=True)
    targets = marks.argmax(axis=1)
    return _Examples(
        rows[order], [tokens[at] for at in order], targets[order], (ranks + targets)[order] % 2 == 1
    )


def _stepped(frozen: Fitted, examples: _Examples, places: np.ndarray) -> Fitted:
    """An unfitted classifier, on an encoder that is tuned to these examples and the classes' names."""
    tokens, targets = [examples.tokens[at] for at in places], examples.targets[places]
    if frozen.state.names:
        captions = (frozen.captions(label)[:2][-1] for label in frozen.classes.tolist())
        tokens += [frozen.reader.encode(each, each) for each in captions]
        targets = np.append(targets, np.arange(len(frozen.classes)))
    model = steps.stepped(frozen.model, tokens, targets, steps.length_for(examples.tokens))
    return Fitted(model, named=frozen.named, uses_names=frozen.uses_names, support=frozen.support)


def _embedded(blank: Fitted, items: Sequence[Any], rows: np.ndarray) -> Support:
    """Those rows of its support set, by its own encoder."""
    embeddings = blank.embedder.all([items[row] for row in rows], "Examples", use_cache=False)
    return dataclasses.replace(blank.support.only(rows), embeddings=embeddings)


def _answers(blank: Fitted, support: Support, shown: np.ndarray, held: np.ndarray) -> list[Answer]:
    assert support.embeddings is not None
    return list(
        blank.fit(support.only(shown)).decide([Embedded("", each) for each in support.embeddings[held]])
    )
