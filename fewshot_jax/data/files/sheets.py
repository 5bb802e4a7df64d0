"""A whole table with headings, from CSV or JSON Lines, whose cells may hold any text."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.data.files import delimited
from fewshot_jax.errors import UserError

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
        return cells, self._replace(columns=self.columns[:at] + self.columns[at + 1 :])


class NoColumn(UserError):
    pass


def read(table: Path, headings: Sequence[str], name: str) -> Sheet:
    """The table, which must have one of the `headings`. A message asks for a column called `name`."""
    is_json = table.suffix.lower() == ".jsonl"
    header, rows = _from_json(table) if is_json else _from_delimited(table, headings)
    if set(headings).isdisjoint(map(delimited.word, header)):
        found = f", only {', '.join(repr(each[:30]) for each in header[:8])}" * bool(header)
        raise NoColumn(f"{table} has no column headed `{name}`{found}: add that heading.")
    if not rows:
        raise UserError(f"{table} has headings but no rows.")
    filled = ((cells + [""] * len(header))[: len(header)] for cells in rows.values())
    columns = zip(header, zip(*filled, strict=True), strict=True)
    return Sheet(
        [f"{table} line {line}" for line in rows], [each for each in columns if each[0] or any(each[1])]
    )


def json_lines(table: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object."""
    for number, line in enumerate(delimited.read_text(table).split("\n"), 1):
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
    """Without a row that has one of the headings, it gives only the first row."""
    starts = delimited.first_rows(table, text := delimited.read_text(table))
    starts.sort(key=lambda start: (start[0], -len(start[2])))
    wanted = (start for start in starts if not set(headings).isdisjoint(map(delimited.word, start[2])))
    if (start := next(wanted, None)) is None:
        return starts[0][2] if starts else [], {}
    first, delimiter, header = start
    delimiter = delimiter if header[1:] else _NO_DELIMITER
    try:
        rows = list(delimited.rows(table, text, delimiter, strict=True))
    except UserError:
        if delimiter not in ("\t", _NO_DELIMITER):
            raise
        rows = list(delimited.rows(table, text, delimiter, quoting=csv.QUOTE_NONE))  # Its quotes are text.
    kept = {
        line: cells
        for line, cells in rows
        if line > first and any(cells) and (cells != header or not header[1:])
    }
    for line, cells in kept.items():
        if any(cells[len(header) :]):
            raise UserError(
                f"{table} line {line} has too many cells; quote values that contain {delimiter!r}."
            )
    return header, kept
