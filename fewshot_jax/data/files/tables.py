"""Reads tables of paths and labels, as spreadsheets and labelling tools save them."""

import collections
import contextlib
import functools
import itertools
import logging
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.data.class_split import require_distinct_spellings, split_named
from fewshot_jax.data.files import delimited, sheets, trees
from fewshot_jax.data.files.entries import Entry, FileKind, Source, read_bytes
from fewshot_jax.errors import UserError

_logger = logging.getLogger(__name__)

SUFFIXES = (*delimited.SUFFIXES, ".jsonl")
_MARKED, _UNMARKED = ("1", "1.0", "1,0"), ("", "0", "0.0", "0,0")
# In order of preference, without case, spaces or punctuation.
_HEADINGS = {
    "path": (
        *("path", "filepath", "imagepath", "filename", "file", "imagefile", "imagename", "image", "img"),
        *("audiopath", "audiofile", "audio", "clip", "imageid", "id"),
    ),
    "label": delimited.LABEL_HEADINGS,
    "split": ("split",),
    "recording": ("recording", "recordingid"),
}


class _Row(NamedTuple):
    where: str  # Its table and line.
    path: str
    label: str
    split: str | None
    recording: str = ""


class _Shape(NamedTuple):
    delimiter: str
    first_line: int
    header: list[str] | None
    columns: dict[str, int]


class _NoLabels(UserError):
    pass


def has_labels(table: Path, kind: FileKind) -> bool:
    try:
        return any(_read(table, kind))
    except _NoLabels:
        return False


def lists_files(table: Path, kind: FileKind) -> bool:
    """Whether its first row names a file of that kind, by its suffix, its content or a nearby file's id."""
    try:
        row = next(_read(table, kind))
        if kind.has_name(row.path):
            return True
        return kind.has_name(found := _Locator(table, kind)(row)) or kind.has_header(Path(found))
    except _NoLabels:
        with contextlib.suppress(UserError):
            return kind.has_name(sheets.read(table, _HEADINGS["path"], "path").take(_HEADINGS["path"])[0][0])
        return False
    except UserError, StopIteration:
        return False


def listed_files(table: Path, kind: FileKind) -> tuple[list[str], sheets.Sheet]:
    """The files of a table that needs no labels, in its order, and the table without their column."""
    sheet = sheets.read(table, _HEADINGS["path"], "path")
    locate, (paths, rest) = _Locator(table, kind), sheet.take(_HEADINGS["path"])
    return [
        locate(_Row(where, path, "", None)) for where, path in zip(sheet.places, paths, strict=True)
    ], rest


def table_source(
    tables: Sequence[Path], kind: FileKind, splits: Sequence[str | None] = (), several: bool = False
) -> Source:
    """The files that the tables list. `splits` are those of the tables that have no such column.

    With `several`, a file may have any number of labels, which `delimited.BETWEEN_LABELS` joins.
    """
    rows: dict[str, _Row] = {}
    for table, split in itertools.zip_longest(tables, splits):
        locate, before = _Locator(table, kind), len(rows)
        for row in _read(table, kind, several):
            row = row._replace(split=row.split or split)
            earlier = rows.setdefault(path := locate(row), row)
            if several and earlier is not row:
                rows[path] = row._replace(label=delimited.BETWEEN_LABELS.join([earlier.label, row.label]))
            elif (earlier.label, earlier.split) != (row.label, row.split):
                raise UserError(
                    f"{earlier.where} and {row.where} give {row.path!r} different labels or splits; keep one."
                )
        if len(rows) == before:
            raise UserError(f"{table} lists no {kind.noun}s; add a row with the path and label of each.")
    if all(split_named(row.label) for row in rows.values()):
        raise UserError(
            f"{tables[0]} has splits but no labels; add a column headed `label` with the classes."
        )
    require_distinct_spellings({row.label: row.where for row in rows.values()})

    def entries() -> Iterator[Entry]:
        for path, row in rows.items():
            yield Entry(path, row.label, row.split, functools.partial(read_bytes, path), None, row.recording)

    location = os.path.commonpath(tables)
    return Source(location, "CSV", trees.signature([*map(str, tables), *rows]), entries)


def _read(table: Path, kind: FileKind, several: bool = False) -> Iterator[_Row]:
    is_json = table.suffix.lower() == ".jsonl"
    return _read_lines(table, several) if is_json else _read_rows(table, kind, several)


def _read_lines(table: Path, several: bool) -> Iterator[_Row]:
    """JSON Lines: an object for each file."""
    for line, record in sheets.json_lines(table):
        cells = [_cell(value, several) for value in record.values()]
        values = {name: cells[at] for name, at in _columns(list(record)).items()}
        yield _row(f"{table} line {line}", values, several)


def _cell(value: object, several: bool) -> str:
    if several and isinstance(value, list):
        return delimited.BETWEEN_LABELS.join(map(str, value))
    return "" if value is None or isinstance(value, list | dict) else str(value)


def _read_rows(table: Path, kind: FileKind, several: bool) -> Iterator[_Row]:
    text = delimited.read_text(table)
    shape = _find_shape(table, text, kind)
    for line, cells in delimited.rows(table, text, shape.delimiter):
        if line < shape.first_line or not any(cells) or cells == shape.header:
            continue
        where = f"{table} line {line}"
        if any(cells[len(shape.header or shape.columns) :]):
            raise UserError(f"{where} has too many cells; quote values that contain {shape.delimiter!r}.")
        values = {name: cells[at] if at < len(cells) else "" for name, at in shape.columns.items()}
        if "label" not in values:
            values["label"] = _marked_classes(where, shape, cells, several)
        yield _row(where, values, several)


def _marked_classes(where: str, shape: _Shape, cells: list[str], several: bool) -> str:
    """In a table with a column for each class, the headings of those that hold a 1."""
    pairs = enumerate(zip(shape.header or (), cells, strict=False))
    marked = [
        (name, cell)
        for at, (name, cell) in pairs
        if at not in shape.columns.values() and cell not in _UNMARKED
    ]
    if (len(marked) != 1 and not several) or any(cell not in _MARKED for _, cell in marked):
        raise _NoLabels(f"{where} has no label: head a column `label`, or mark one class's column with 1.")
    return delimited.BETWEEN_LABELS.join(name for name, _ in marked)


def _row(where: str, values: dict[str, str], several: bool) -> _Row:
    for name, value in ({"path": "", "label": ""} | values).items():
        if not value and name != "recording" and not (several and name == "label" and name in values):
            raise UserError(f"{where} has no {name}; fill it in or delete the row.")
        if "\n" in value:
            raise UserError(f"{where} has a line break in its {name}; remove it, or close the quote.")
    split = split_named(values.get("split", ""))
    if "split" in values and not split:
        raise UserError(f"{where} has split {values['split']!r}; use train, val or test.")
    label = unicodedata.normalize("NFC", delimited.unmarked(values["label"]))
    return _Row(where, values["path"], label, split, values.get("recording", ""))


def _find_shape(table: Path, text: str, kind: FileKind) -> _Shape:
    """Looks for the headings or, failing that, for a row of just a file and one other cell."""
    rows = delimited.first_rows(table, text)
    for line, delimiter, cells in rows:
        if {"path", "label"} <= (columns := _columns(cells)).keys():
            words = list(map(delimited.word, cells))
            if repeated := [cells[at] for at in columns.values() if words.count(words[at]) > 1]:
                raise UserError(f"{table} has two columns named {repeated[0]!r}; rename one.")
            return _Shape(delimiter, line + 1, cells, columns)
    for line, delimiter, cells in sorted(rows):
        is_path = [kind.has_name(cell) for cell in cells]
        if sorted(is_path) == [False, True]:
            return _Shape(delimiter, line, None, {"path": is_path.index(True), "label": is_path.index(False)})
        if len(cells) > 1 and any(is_path):
            break
    for line, delimiter, cells in rows:
        columns = _columns(cells)
        others = [at for at, cell in enumerate(cells) if cell and at not in columns.values()]
        if "path" in columns and others and not any(map(kind.has_name, cells)):
            # One other column holds the labels. Several are a column for each class.
            return _Shape(delimiter, line + 1, cells, columns | ({} if others[1:] else {"label": others[0]}))
    raise _NoLabels(f"Cannot tell the columns of {table} apart; head two of them `path` and `label`.")


def _columns(header: list[str]) -> dict[str, int]:
    words = list(map(delimited.word, header))
    return {
        name: words.index(heading)
        for name, headings in _HEADINGS.items()
        for heading in reversed(headings)
        if heading in words
    }


class _Locator:
    """Finds a row's file from a table's folder or one inside it, whether or not the row gives its suffix."""

    def __init__(self, table: Path, kind: FileKind) -> None:
        self._folder, self._namesake = table.parent, table.with_suffix("")
        self._listing, self._say = (
            functools.cache(functools.partial(_files_by_name, kind)),
            functools.cache(_logger.info),
        )
        self._plural = f"{kind.noun}s"

    def __call__(self, row: _Row) -> str:
        written = row.path.replace("\\", "/")
        for folder in (self._folder, self._folder / self._plural):
            for spelling in (written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))):
                if os.path.isfile(path := os.path.join(folder, spelling)):  # noqa: PTH113, PTH118 (never raises)
                    return os.path.normpath(path)
        parent, _, name = unicodedata.normalize("NFC", written).rpartition("/")
        places = dict.fromkeys(folder / parent for folder in self._nearby)
        found = [path for place in places for path in self._listing(place).get(name, ())]
        if len(found) > 1:
            raise UserError(
                f"{row.where}: {row.path!r} may be {found[0]} or {found[1]}; give its whole path."
            )
        if not found:
            raise UserError(
                f"{row.where}: there is no file {row.path!r}; "
                f"give paths relative to {self._folder.absolute()}."
            )
        self._say("The %s are those in %s.", self._plural, Path(found[0]).parents[written.count("/")])
        return found[0]

    @functools.cached_property
    def _nearby(self) -> list[Path]:
        if self._namesake.is_dir():  # `train.csv` lists what is in `train`.
            return [self._namesake]
        return [self._folder, *sorted(self._folder.glob("[!.]*/"))]


def _files_by_name(kind: FileKind, folder: Path) -> dict[str, list[str]]:
    """A folder's files of that kind, under their names both with and without the suffix."""
    found = collections.defaultdict(list)
    with contextlib.suppress(OSError, ValueError):
        for path in sorted(folder.iterdir()):
            for name in (path.name, path.stem) if kind.has_name(path.name) else ():
                found[unicodedata.normalize("NFC", name)].append(os.path.normpath(path))
    return found
