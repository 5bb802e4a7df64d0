"""Reads a CSV of image paths and labels, as spreadsheets save it."""

import csv
import functools
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from fewshot_jax.data import images, trees
from fewshot_jax.data.class_split import split_named
from fewshot_jax.data.entries import Entry, Source
from fewshot_jax.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_MAX_TITLE_ROWS = 50
# In order of preference, without case, spaces or punctuation.
_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "imagename", "image", "img"),
    "label": ("label", "labels", "class", "classname", "category"),
    "split": ("split",),
}


class _Row(NamedTuple):
    line: int
    path: str
    label: str
    split: str | None


def table_source(table: Path) -> Source:
    rows: dict[str, _Row] = {}
    for row in _read_rows(table):
        path = _locate(table, row)
        earlier = rows.setdefault(path, row)
        if (earlier.label, earlier.split) != (row.label, row.split):
            raise UserError(
                f"{table} lines {earlier.line} and {row.line} give {row.path!r} different labels or splits; "
                "keep one."
            )
    if not rows:
        raise UserError(f"{table} lists no images; add a row with the path and label of each.")

    def entries() -> Iterator[Entry]:
        for path, row in rows.items():
            yield Entry(path, row.label, row.split, functools.partial(images.read_bytes, path))

    return Source(str(table), "CSV", trees.signature([str(table), *rows]), entries)


def _read_rows(table: Path) -> Iterator[_Row]:
    text = charset_normalizer.from_bytes(
        images.read_bytes(table), cp_isolation=_ENCODINGS, threshold=1
    ).best()
    if text is None:
        raise UserError(f"{table} is not text in a known encoding; save it as CSV UTF-8.")
    delimiter, header_line, columns = _find_header(table, str(text))
    header: list[str] = []
    for line, cells in _cells(table, str(text), delimiter):
        if line == header_line:
            header = cells
        if line <= header_line or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{table} line {line} has more cells than the header; quote values with {delimiter!r}."
            )
        values = {name: cells[column] if column < len(cells) else "" for name, column in columns.items()}
        for name, value in values.items():
            if not value:
                raise UserError(f"{table} line {line} has no {name}; fill it in or delete the row.")
        split = split_named(values.get("split", ""))
        if "split" in values and not split:
            raise UserError(f"{table} line {line} has split {values['split']!r}; use train, val or test.")
        yield _Row(line, values["path"], unicodedata.normalize("NFC", values["label"]), split)


def _cells(table: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{table} line {reader.line_num} is not CSV ({error}); check its quotes.") from error


def _find_header(table: Path, text: str) -> tuple[str, int, dict[str, int]]:
    """Returns the delimiter, the header's line and the columns."""
    start = text[:100_000]
    for delimiter in _DELIMITERS:
        for line, cells in itertools.islice(_cells(table, start, delimiter), _MAX_TITLE_ROWS):
            words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            columns = {
                name: words.index(heading)
                for name, headings in _HEADINGS.items()
                for heading in reversed(headings)
                if heading in words
            }
            if "path" in columns and "label" in columns:
                if repeated := [
                    words[column] for column in columns.values() if words.count(words[column]) > 1
                ]:
                    raise UserError(f"{table} has two columns named {repeated[0]!r}; rename one.")
                return delimiter, line, columns
    raise UserError(f"{table} has no header that names its columns; add the line `path,label` above them.")


def _locate(table: Path, row: _Row) -> str:
    written = row.path.replace("\\", "/")
    for folder in (table.parent, table.parent / "images"):
        for spelling in (written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))):
            if os.path.isfile(path := os.path.join(folder, spelling)):  # noqa: PTH113, PTH118 (never raises)
                return os.path.normpath(path)
    raise UserError(
        f"{table} line {row.line}: there is no file {row.path!r}; give paths relative to {table.parent}."
    )
