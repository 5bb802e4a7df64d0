"""A whole table with headings, from CSV or JSON Lines, whose cells may hold any text."""

import contextlib
import csv
import io
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.data.files import delimited
from fewshot_jax.errors import UserError

logger = logging.getLogger(__name__)

_NO_DELIMITER = "\x1f"  # In a table of one column, commas are text.


class Sheet(NamedTuple):
    places: Sequence[str]  # Each row's file and line.
    columns: list[tuple[str, Sequence[str]]]  # Each heading, with its cells.

    def take(self, headings: Sequence[str]) -> tuple[Sequence[str], Sheet]:
        """The cells under the first of these headings that it has, if any, and the other columns."""
        words = [delimited.word(heading) for heading, _ in self.columns]
        if (found := next((each for each in headings if each in words), None)) is None:
            return (), self
        heading, cells = self.columns[at := words.index(found)]
        if words.count(found) > 1:
            raise UserError(
                f"{self.places[0].rpartition(' line')[0]} has two columns named {heading!r}; rename one."
            )
        if others := [self.columns[words.index(each)][0] for each in headings if each in words][1:]:
            logger.info(
                "The column %r is used, and not %r. To use that, rename the first.", heading, others[0]
            )
        return cells, self._replace(columns=self.columns[:at] + self.columns[at + 1 :])


def headings_of(table: Path, headings: Sequence[str]) -> list[str]:
    """The table's, which `read` would find when it looks for these."""
    if table.suffix.lower() == ".jsonl":
        return [key for _, record in itertools.islice(json_lines(table), 1) for key in record]
    return _heading_row(table, delimited.read_text(table), headings)[2]


def read(table: Path, headings: Sequence[str], name: str) -> Sheet:
    """The table, which must have one of the `headings`. A message asks for a column called `name`."""
    is_json = table.suffix.lower() == ".jsonl"
    header, rows = _from_json(table) if is_json else _from_delimited(table, headings)
    if not _has_any(header, headings):
        found = f", only {', '.join(repr(each[:30]) for each in header[:8])}" * bool(header)
        raise UserError(f"{table} has no column headed `{name}`{found}: give a column that heading.")
    if not rows:
        raise UserError(f"{table} has headings but no rows.")
    filled = ((cells + [""] * len(header))[: len(header)] for cells in rows.values())
    columns = zip(header, zip(*filled, strict=True), strict=True)
    return Sheet(
        [f"{table} line {line}" for line in rows], [each for each in columns if each[0] or any(each[1])]
    )


def json_lines(table: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object."""
    for number, line in enumerate(io.StringIO(delimited.read_text(table), newline=None), 1):
        if line.strip():
            try:
                yield number, {**json.loads(line, strict=False)}
            except (ValueError, TypeError) as error:
                raise UserError(
                    f"{table} line {number} is not a JSON object in UTF-8; mend or delete it."
                ) from error


def _from_json(table: Path) -> tuple[list[str], dict[int, list[str]]]:
    records = dict(json_lines(table))
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return header, {line: [_cell(record.get(key)) for key in header] for line, record in records.items()}


def _cell(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(each, list | dict) for each in value):
        return delimited.BETWEEN_LABELS.join(map(_cell, value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value).strip()


def _from_delimited(table: Path, headings: Sequence[str]) -> tuple[list[str], dict[int, list[str]]]:
    """Without a row of such headings, it gives only the first row."""
    first, delimiter, header = _heading_row(table, text := delimited.read_text(table), headings)
    if not _has_any(header, headings):
        return header, {}
    rows = _rows(table, text, delimiter if header[1:] else _NO_DELIMITER, first, len(header))
    # In one column, an empty cell is a row, and so is a text that spells the heading.
    kept = {line: cells for line, cells in rows if (any(cells) and cells != header if header[1:] else cells)}
    for line, cells in kept.items():
        if any(cells[len(header) :]):
            raise UserError(
                f"{table} line {line} has too many cells; quote values that contain {delimiter!r}."
            )
    return header, kept


def _heading_row(table: Path, text: str, headings: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line, delimiter and cells of the first row with one of the headings and only titles above it."""
    starts = [start for start in delimited.first_rows(table, text) if any(start[2])]
    starts.sort(key=lambda start: (start[0], -len(start[2])))
    for line, delimiter, cells in (start for start in starts if _has_any(start[2], headings)):
        above = [sum(map(bool, each)) for at, used, each in starts if used == delimiter and at < line]
        below = [len(each) for at, used, each in starts if used == delimiter and at > line]
        is_widest = max(above, default=0) < len(cells) <= max(below, default=0)
        if not above or is_widest or (max(above) == len(cells) == 1 and _has_any(cells, headings[:1])):
            return line, delimiter, cells
    return starts[0] if starts else (0, ",", [])


def _rows(table: Path, text: str, delimiter: str, first: int, width: int) -> list[tuple[int, list[str]]]:
    """Those after line `first`. Without commas to protect, a file often has quotes that are only text."""

    def parsed(**dialect: Any) -> list[tuple[int, list[str]]]:
        return [row for row in delimited.rows(table, text, delimiter, **dialect) if row[0] > first]

    if delimiter not in ("\t", _NO_DELIMITER):
        return parsed(strict=True)
    lines = parsed(quoting=csv.QUOTE_NONE)
    is_regular = width > 1 and all(len(cells) == width for _, cells in lines if any(cells))
    with contextlib.suppress(UserError):
        if len(quoted := parsed(strict=True)) == len(lines) or not is_regular:
            return quoted
    logger.info("The quotes in %s do not pair up, so they are read as text, and each line as a row.", table)
    return lines


def _has_any(cells: Sequence[str], headings: Sequence[str]) -> bool:
    return not set(headings).isdisjoint(map(delimited.word, cells))
