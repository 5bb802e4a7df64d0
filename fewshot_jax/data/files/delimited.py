"""The text and the cells of a table, as spreadsheets save it."""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from fewshot_jax.data.files.code_pages import is_other_script
from fewshot_jax.data.files.entries import read_bytes
from fewshot_jax.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")
# Headings in order of preference, as `word` gives them.
LABEL_HEADINGS = ("label", "labels", "class", "classname", "category")
BETWEEN_LABELS = "|"  # In a cell that holds several.
_DELIMITERS = ",;\t|"
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_MAX_TITLE_ROWS = 50
_MAX_TITLE_CHARACTERS = 1_000_000


def read_text(table: Path) -> str:
    return decoded(read_bytes(table), str(table), "CSV UTF-8")


def decoded(content: bytes, name: str, wanted: str = "UTF-8") -> str:
    if not content:
        return ""
    is_wide = b"\0" in content or content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    readings = charset_normalizer.from_bytes(content, cp_isolation=_NARROW + _WIDE * is_wide, threshold=1)
    # Valid UTF-8 beyond ASCII is no accident, even where another reading looks more like a language.
    text = min(readings, key=lambda each: each.encoding != "utf_8" or not each.multi_byte_usage, default=None)
    if text is None or (text.encoding == "cp1252" and is_other_script(content, "cp1252")):
        raise UserError(f"{name} is not in UTF-8, UTF-16 or a Western encoding; save it as {wanted}.")
    return str(text)


def rows(table: Path, text: str, delimiter: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, **dialect
    )
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(
            f"{table} line {reader.line_num} is not CSV ({error}); check its quotes and length."
        ) from error


def first_rows(table: Path, text: str) -> list[tuple[int, str, list[str]]]:
    """The rows that may hold the headings, under each delimiter: (line number, delimiter, cells)."""
    found = []
    for delimiter in _DELIMITERS:
        start = itertools.islice(rows(table, text[:_MAX_TITLE_CHARACTERS], delimiter), _MAX_TITLE_ROWS)
        with contextlib.suppress(UserError):  # Under a wrong delimiter, a wide row is one huge cell.
            for line, cells in start:
                found.append((line, delimiter, cells))
    return found


def word(heading: str) -> str:
    """A heading without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading.lower())


def unmarked(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell such as `=1+1`."""
    return re.sub(r"^'(?=[=+\-@])", "", cell)
