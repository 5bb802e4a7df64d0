"""A value for each example, such as its label, as users give them."""

import re

import numpy as np
from numpy.typing import ArrayLike

from fewshot_jax.data.class_split import split_named
from fewshot_jax.errors import UserError


def one_per_example(values: ArrayLike, what: str, count: int) -> np.ndarray:
    """A list, a series or a table of one column as an array [count], with no value missing."""
    array = np.asarray(values)
    if array.shape not in ((count,), (count, 1)):
        raise UserError(f"{what} has shape {array.shape}; give one for each of the {count} examples.")
    for row, item in enumerate(np.asarray(values, object).flat):  # Among strings, NumPy would spell NaN out.
        if item is None or item != item:
            raise UserError(f"{what}[{row}] is {item}; fill it in or leave the example out.")
    return array.ravel()


def names(values: ArrayLike, what: str, count: int) -> list[str]:
    """`one_per_example`, as text."""
    items = one_per_example(values, what, count).tolist()
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def class_names(values: ArrayLike, what: str, count: int) -> list[str]:
    """3.0 and 3 are one class, or else a test on the one would not see that training had the other."""
    return [re.sub(r"^(-?\d+)\.0$", r"\1", name) for name in names(values, what, count)]


def split_names(values: ArrayLike | None, count: int) -> list[str]:
    """Each example's given split. Without any, all are `train`."""
    words = ["train"] * count if values is None else names(values, "splits", count)
    meaning = {word: split_named(word) for word in dict.fromkeys(words)}
    if unknown := [word for word, split in meaning.items() if not split]:
        raise UserError(f"splits holds {unknown[0]!r}; use train, val or test.")
    return [meaning[word] or "" for word in words]
