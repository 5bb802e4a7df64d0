"""The labels of examples: one each, or in multi-label classification any number."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fewshot_jax.data.columns import one_per_example
from fewshot_jax.errors import UserError

Labels = list[tuple[Any, ...]]


def are_several(y: Any) -> bool:
    """Whether `y` is a matrix with a column for each class, or has a collection of labels for each input."""
    if getattr(y, "ndim", 0) == 2:
        return y.shape[1] > 1
    return isinstance(y, Iterable) and any(
        isinstance(each, set | frozenset) or (isinstance(each, list | tuple | np.ndarray) and len(each) != 1)
        for each in y
    )


def per_example(y: Any, count: int, several: bool, classes: Sequence[Any] = ()) -> Labels:
    """A matrix's columns are the `classes`, if there are any yet, and otherwise 0, 1 and so on."""
    if not several:
        if are_several(y):
            raise UserError("This classifier gives one label to an input: fit a new one for several.")
        return [(each,) for each in one_per_example(y, "labels", count).tolist()]
    if len(rows := _rows(y)) != count:
        raise UserError(f"There are labels for {len(rows)} inputs: give them for each of the {count}.")
    if _is_indicator(rows):
        if classes and len(classes) != len(rows[0]):
            raise UserError(
                f"The labels have {len(rows[0])} columns, but there are {len(classes)} classes: "
                "give a set of labels for each input."
            )
        return [tuple(itertools.compress(classes or itertools.count(), row)) for row in rows]
    if getattr(y, "ndim", 0) == 2 and y.shape[1] > 1:
        raise UserError("The matrix of labels holds other values than 0 and 1: mark each class with 1.")
    rows = [
        list(row) if isinstance(row, Iterable) and not isinstance(row, str | bytes) else [row] for row in rows
    ]
    return [tuple(one_per_example(row, f"labels[{at}]", len(row)).tolist()) for at, row in enumerate(rows)]


def require_every_column(y: Any) -> None:
    """A matrix's columns stay those of the predictions only if each is a class."""
    if _is_indicator(rows := _rows(y)) and not (marked := np.any(rows, axis=0)).all():
        raise UserError(f"Column {marked.argmin()} of the labels marks no example: leave it out, or add one.")


def classes_of(labels: Iterable[Iterable[Any]]) -> np.ndarray:
    """The distinct ones, in order."""
    distinct = {label for each in labels for label in each}
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise UserError("The labels mix text and numbers: give only one kind.")
    return np.array(sorted(distinct))


def membership(labels: Sequence[Iterable[Any]], classes: np.ndarray) -> np.ndarray:
    """bool [n, ways]. A label that is no class is passed over."""
    place = {label: index for index, label in enumerate(classes.tolist())}
    marks = np.zeros((len(labels), len(classes)), bool)
    for row, each in enumerate(labels):
        marks[row, [place[label] for label in each if label in place]] = True
    return marks


def as_json(classes: np.ndarray) -> list[Any]:
    """The classes, with bytes as the characters of the same numbers."""
    return [each.decode("latin-1") if isinstance(each, bytes) else each for each in classes.tolist()]


def unused_label(classes: np.ndarray) -> Any:
    if isinstance(first := classes.tolist()[0], str | bytes):
        return first[:0]
    return int(min(0, first)) - 1


def _rows(y: Any) -> list[Any]:
    y = y.toarray() if hasattr(y, "toarray") else y
    return list(np.asarray(y) if hasattr(y, "shape") else y)


def _is_indicator(rows: list[Any]) -> bool:
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return False
    widths = set(map(len, rows))
    return len(widths) == 1 and min(widths) > 1 and all(set(row) <= {0, 1} for row in rows)
