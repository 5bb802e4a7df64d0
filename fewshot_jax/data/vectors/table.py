"""Tables with a row of numbers for each example."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewshot_jax.data.class_split import require_distinct_spellings
from fewshot_jax.data.files import delimited
from fewshot_jax.data.vectors.rows import Rows
from fewshot_jax.errors import UserError

logger = logging.getLogger(__name__)

_GROUPS = ("group", "task", "patient", "subject", "participant", "user", "device", "speaker")
# Each role's headings. Where a table has several, one of the role's own name decides.
_ROLES = {
    "label": (*delimited.LABEL_HEADINGS, "target"),
    "value": ("value",),
    "group": tuple(name + suffix for name in _GROUPS for suffix in ("", "s", "id", "no", "number", "name")),
    "split": ("split",),
}
# A row's number often follows its class, and would give the answer away.
_IDENTIFIER = re.compile(
    r"(?i:|index|row|fold|unnamed: \d+|(.*[ _-])?id"
    r"|(class|label|target|category)[ _-]?(no|number|index|code))|.*[a-z](ID|Id)"
)
# With separators, a sign, a currency or a percent mark, it is still meant as a number. A date is not.
_NUMERIC = re.compile(r"(?!\d\d?\.\d\d?\.\d+$)[^\w\s]{0,2}\s?\d[\d\s.,'\u2019]*([eE][-+]?\d+)?\s?[^\w\s]?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_MOST_NAMED = 8


class _Table(NamedTuple):
    path: Path
    delimiter: str
    header: list[str]
    lines: list[int]
    columns: list[Sequence[str]]

    def numbers(self, at: int) -> np.ndarray | None:
        """The column, or None if it is mostly text."""
        cells = self.columns[at]
        commas = [cell for cell in cells if "," in cell] if self.delimiter in "\t|" else []
        if commas and all(map(_THOUSANDS.fullmatch, commas)):
            raise UserError(
                f"{self.path} has {commas[0]!r} under {self.header[at]!r}, whose comma may mark "
                "decimals or thousands: save it with decimal points and no separators."
            )
        cells = cells if self.delimiter == "," else [cell.replace(",", ".") for cell in cells]
        try:
            values = np.array(cells, np.float64)
        except ValueError:
            values = np.array([_number(cell) for cell in cells])
        if (finite := np.isfinite(values)).all():
            return values
        if 2 * sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells) <= sum(map(bool, cells)):
            return None
        line, cell = self.lines[row := int(finite.argmin())], self.columns[at][row]
        raise UserError(
            f"{self.path} line {line} has {cell!r} under {self.header[at]!r}: give a plain number."
        )

    def names(self, at: int, may_be_empty: bool = False) -> Sequence[str]:
        if "" in (cells := self.columns[at]) and not may_be_empty:
            line = self.lines[cells.index("")]
            raise UserError(
                f"{self.path} line {line} has no {self.header[at]}; fill it in or delete the row."
            )
        return [unicodedata.normalize("NFC", cell) for cell in cells]

    def distinct_names(self, at: int, may_be_empty: bool = False) -> Sequence[str]:
        """One class or group that was typed in two ways would become two."""
        cells = self.names(at, may_be_empty)
        require_distinct_spellings(
            {name: f"{self.path} line {line}" for name, line in zip(cells, self.lines, strict=True)}
        )
        return cells


def has_features(path: Path) -> bool:
    """Whether it has a heading for targets, and numbers under another that may be a feature."""
    try:
        first, delimiter, header = _header(path, text := delimited.read_text(path))
    except UserError:
        return False
    rows = [
        cells for line, used, cells in delimited.first_rows(path, text) if used == delimiter and line > first
    ]
    return any(
        not _role(heading)
        and not _IDENTIFIER.fullmatch(heading)
        and np.isfinite(_number(cell.replace(",", ".")))
        for cells in rows
        for heading, cell in zip(header, cells, strict=False)
    )


def read(path: Path, features: Sequence[str] = (), only_inputs: bool = False, several: bool = False) -> Rows:
    """With `features`, it reads just those columns as the inputs. With `several`, a label may be empty."""
    table = _read(path, features)
    roles = {} if only_inputs else _roles(table, features)
    free = [
        at
        for at, heading in enumerate(table.header)
        if at not in roles.values() and (heading in features or _role(heading) in (None, "value"))
    ]
    wanted = [
        at
        for at in free
        if (table.header[at] in features if features else not _IDENTIFIER.fullmatch(table.header[at]))
    ]
    found = {table.header[at]: values for at in wanted if (values := table.numbers(at)) is not None}
    if not found:
        raise UserError(f"{path} has no column of numbers, and names no file that exists: check its rows.")
    if (unused := [table.header[at] for at in free if table.header[at] not in ("", *found)]) and not features:
        logger.info(
            "These columns of %s are not features: %s.", path.name, ", ".join(map(repr, unused[:_MOST_NAMED]))
        )
    labels, targets = _targets(table, roles, several)
    groups = table.distinct_names(roles["group"]) if "group" in roles else None
    splits = table.names(roles["split"]) if "split" in roles else None
    inputs = np.column_stack(list(found.values()))
    return Rows.of(
        path.name, inputs, labels=labels, targets=targets, groups=groups, splits=splits, headings=list(found)
    )


def _targets(
    table: _Table, roles: dict[str, int], several: bool
) -> tuple[Sequence[str] | None, np.ndarray | None]:
    """The labels, or else the real targets. `target` may head either."""
    if (at := roles.get("label", roles.get("value"))) is None:
        return None, None
    word = delimited.word(table.header[at])
    values = table.numbers(at) if word in ("target", "value") else None
    if word == "value" or (values is not None and (values % 1).any()):
        if values is None or "group" not in roles:
            raise UserError(
                f"Real targets need numbers under {table.header[at]!r} and a `group` column in {table.path}."
            )
        return None, values
    if values is not None and "group" in roles:
        raise UserError(
            f"{table.path} has whole numbers under `target`: head classes `label`, and amounts `value`."
        )
    return table.distinct_names(at, may_be_empty=several), None


def _read(path: Path, features: Sequence[str]) -> _Table:
    text = delimited.read_text(path)
    first, delimiter, header = _header(path, text, features)
    if repeated := [each for at, each in enumerate(header) if each and each in header[:at]]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}; rename one.")
    lines, rows = [], []
    for line, cells in delimited.rows(path, text, delimiter):
        if line > first and any(cells) and cells != header:
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path} line {line} has too many cells; quote values that contain {delimiter!r}."
                )
            lines.append(line)
            rows.append((cells + [""] * (len(header) - len(cells)))[: len(header)])
    if not rows:
        raise UserError(f"{path} has headings but no rows.")
    return _Table(path, delimiter, header, lines, list(zip(*rows, strict=True)))


def _header(path: Path, text: str, features: Sequence[str] = ()) -> tuple[int, str, list[str]]:
    for line, delimiter, cells in delimited.first_rows(path, text):
        if set(features) & set(cells) or (cells[1:] and {"label", "value"} & set(map(_role, cells))):
            return line, delimiter, cells
    wanted = f"the model's features, such as {features[0]!r}" if features else "a `label` column"
    raise UserError(f"{path} has no row of headings with {wanted}.")


def _roles(table: _Table, features: Sequence[str]) -> dict[str, int]:
    roles = {}
    for role in _ROLES:
        found = [
            at
            for at, heading in enumerate(table.header)
            if _role(heading) == role and heading not in features
        ]
        found = [at for at in found if delimited.word(table.header[at]) == role] or found
        if found[1:]:
            first, second = (table.header[at] for at in found[:2])
            raise UserError(f"{table.path} has both {first!r} and {second!r}: head the one to use `{role}`.")
        if found:
            roles[role] = found[0]
    if "label" in roles:  # Beside labels, a value is a feature.
        roles.pop("value", None)
    return roles


def _role(heading: str) -> str | None:
    word = delimited.word(heading)
    return next((role for role, headings in _ROLES.items() if word in headings), None)


def _number(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan
