"""Tells which kind of input a path or a list holds, by the name that its encoding has."""

import collections
import contextlib
import functools
import io
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_jax.data.audio.clips import is_sampled
from fewshot_jax.data.audio.log_mel import LogMel
from fewshot_jax.data.audio.reading import CLIPS
from fewshot_jax.data.files import delimited, listing, tables, trees
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.images.reading import IMAGES
from fewshot_jax.data.text import reading
from fewshot_jax.data.text.texts import text_column
from fewshot_jax.data.text.tokens import Tokens
from fewshot_jax.data.vectors import table
from fewshot_jax.data.vectors.rows import is_matrix
from fewshot_jax.data.vectors.standardisation import Standardisation
from fewshot_jax.errors import UserError

_MEDIA = {Preprocessing.kind: IMAGES, LogMel.kind: CLIPS}
_ENOUGH = 100  # Of a folder's files, to tell.
_TEXTS_PER_STRAY = 3


def kind_of(inputs: Any) -> str:
    """For a `Path`, or for inputs in memory. What is nothing else is left to the reader of images."""
    if isinstance(inputs, Path):
        if inputs.is_file():
            return _of_file(inputs.absolute(), trees.signature([str(inputs)]))
        by_name = _by_names(trees.file_names(inputs))
        return by_name or (Tokens.kind if reading.tables_at(inputs) else Preprocessing.kind)
    if text_column(inputs) is not None:
        return Tokens.kind
    first = list(itertools.islice(_listed(inputs), _ENOUGH))
    if any(map(is_sampled, first)) or is_sampled(inputs):
        return LogMel.kind
    if first and isinstance(first[0], bytes) and CLIPS.has_header(io.BytesIO(first[0])):
        return LogMel.kind
    if is_matrix(inputs):
        return Standardisation.kind
    return _of_items(first) or Preprocessing.kind


def _listed(inputs: Any) -> Iterable[Any]:
    """Without using up an iterator."""
    if getattr(inputs, "shape", ())[1:] == (1,):
        return np.ravel(inputs)
    return inputs if hasattr(inputs, "__len__") and not isinstance(inputs, str | bytes) else ()


def _of_items(items: list[Any]) -> str | None:
    """Strings are texts, unless most of them look like paths."""
    names = [os.fspath(each) for each in items if isinstance(each, str | os.PathLike)]
    strings = [each for each in items if isinstance(each, str)]
    if 2 * sum(map(_is_path, strings)) < len(strings):
        return Tokens.kind
    if (kind := _by_names(names)) == Tokens.kind and strings:
        raise UserError(f"{strings[0]!r} would be read as a text: give a text file as a pathlib.Path.")
    return kind


def _is_path(name: str) -> bool:
    if any(kind.has_name(name) for kind in _MEDIA.values()) or re.fullmatch(r"[^\s/]*[/\\]\S+", name):
        return True
    with contextlib.suppress(ValueError):  # A text may have any character.
        return os.path.isfile(os.path.expanduser(name))  # noqa: PTH111, PTH113 (Path's raise for some texts)
    return False


@functools.lru_cache(maxsize=32)
def _of_file(path: Path, signature: str) -> str:
    if trees.is_archive_name(path.name):
        with trees.archive_tree(path, IMAGES) as tree:
            return _by_names(tree.files) or Preprocessing.kind
    if not listing.is_table(path):
        return (
            Standardisation.kind
            if path.suffix.lower() == ".npz"
            else _by_names([path.name]) or Preprocessing.kind
        )
    for name, kind in _MEDIA.items():
        if tables.lists_files(path, kind):
            return name
    if reading.has_texts(path, reading.SURE_HEADINGS) or tables.lists_files(path, reading.TEXTS):
        return Tokens.kind
    if path.suffix.lower() in delimited.SUFFIXES and table.has_features(path):
        if heading := reading.prose_heading(path):
            raise UserError(
                f"{path} has numbers, and texts under {heading!r}: head that column `text` to use the texts, "
                "or `notes` to use the numbers."
            )
        return Standardisation.kind
    return Tokens.kind if reading.has_texts(path) else Preprocessing.kind


def _by_names(names: Iterable[str]) -> str | None:
    """Text files often lie beside media, so they count only if they far outnumber those."""
    counts, lead_of_texts = collections.Counter[str](), 0
    for name in names:
        counts.update(kind for kind, files in _MEDIA.items() if files.has_name(name))
        lead_of_texts += reading.TEXTS.has_name(name) - ("." not in name)
        if counts.total() == _ENOUGH:
            return counts.most_common(1)[0][0]
    if lead_of_texts > _TEXTS_PER_STRAY * counts.total():
        return Tokens.kind
    return counts.most_common(1)[0][0] if counts else None
