"""Feature vectors and signals in .npz files and tables."""

import hashlib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_jax.data.encoding import Items, Reader
from fewshot_jax.data.files import delimited
from fewshot_jax.data.vectors import table
from fewshot_jax.data.vectors.rows import DISTINCTIVE_VALUES, Rows, headings_of, numbers
from fewshot_jax.data.vectors.standardisation import Standardisation
from fewshot_jax.errors import UserError

MAX_BYTES = 2**32
_ARRAYS = {
    "inputs": "inputs",
    "labels": "labels",
    "targets": "targets",
    "splits": "splits",
    "groups": "groups",
    "tasks": "groups",
}


def read_examples(path: Path, several: bool = False) -> Rows:
    """A file whose rows have classes, or real targets and groups. With `several`, a row may have none."""
    rows = _read(path, several=several)
    if (rows.labels is None) == (rows.targets is None):
        raise UserError(f"{path} needs one array named labels, for classes, or targets, for real values.")
    if rows.targets is not None and rows.groups is None:
        raise UserError(
            f"{path} has no array named 'tasks' or 'groups', which real targets need. Name classes `labels`."
        )
    return rows


def _read(path: Path, features: Sequence[str] = (), only_inputs: bool = False, several: bool = False) -> Rows:
    if path.suffix.lower() != ".npz":
        return table.read(path, features, only_inputs, several)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        with np.load(path) as file:
            arrays = {role: file[key] for key, role in _ARRAYS.items() if key in file and size <= MAX_BYTES}
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot read {path} ({error}): save arrays of numbers or text with numpy.savez."
        ) from error
    if size > MAX_BYTES:
        raise UserError(f"{path} holds more than {MAX_BYTES >> 30} GiB of arrays: use a part of it.")
    if "inputs" not in arrays:
        raise UserError(
            f"{path} has no array named 'inputs': save it as numpy.savez(file, inputs=..., labels=...)."
        )
    return Rows.of(path.name, **({"inputs": arrays["inputs"]} if only_inputs else arrays))


class Vectors(Reader[Standardisation]):
    def items(self, inputs: Any) -> list[np.ndarray]:
        if not len(inputs):
            return []
        if np.isscalar(next(iter(inputs))) and not hasattr(inputs, "columns") and self.encoding.shape != (1,):
            raise UserError("Give a list of rows, even if there is only one.")
        if (headings := headings_of(inputs)) and self.encoding.names:  # A data frame may have more columns.
            inputs = inputs.iloc[:, self.encoding.places(headings, "The data frame")]
        return list(numbers(inputs, "inputs", most_axes=3))

    def read(self, item: np.ndarray, name: str) -> np.ndarray:
        return self.encoding.encode(item[None], name)[0]

    def digest(self, content: np.ndarray) -> bytes:
        return hashlib.sha256(content.tobytes()).digest()

    def is_distinctive(self, content: np.ndarray) -> bool:
        return len(np.unique(content)) >= DISTINCTIVE_VALUES

    def encode(self, content: np.ndarray, name: str) -> np.ndarray:
        return content

    def labelled(self, path: Path, several: bool = False) -> Items:
        if not (found := self._items(path, only_inputs=False, several=several)).labels:
            raise UserError(f"{path} has no labels: add them, as a `label` column or a `labels` array.")
        return found

    def unlabelled(self, path: Path) -> Items:
        return self._items(path, only_inputs=True)

    def _items(self, path: Path, only_inputs: bool, several: bool = False) -> Items:
        if path.suffix.lower() not in (".npz", *delimited.SUFFIXES):
            raise UserError(f"This model takes rows of numbers, but {path} is no .npz file or table.")
        rows = _read(path, self.encoding.names, only_inputs, several)
        inputs = rows.matched(rows.inputs, self.encoding)
        self.encoding.encode(inputs[:1], str(path))
        return Items(list(inputs), [f"{path}[{row}]" for row in range(len(inputs))], rows.labels or ())
