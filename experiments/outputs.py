"""Checks and writes the files that commands make."""

import contextlib
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import atomic, user_path


class Kind(NamedTuple):
    """A kind of output, and the pattern by which the start of an existing file shows it to be one."""

    suffix: str
    mark: bytes


ANY_TABLE = Kind(".csv", b"")
LABELS = Kind(".csv", rb"\A(\xef\xbb\xbf)?(path|text),label,confidence\b")
SCORES = Kind(".csv", rb"\A(\xef\xbb\xbf)?method,predictor,test_steps,")
CONFUSION = Kind(".csv", rb"\A(\xef\xbb\xbf)?class,inputs,recall,precision\b")
ANOMALIES = Kind(".csv", rb"\A(\xef\xbb\xbf)?path,score,anomalous\b")
ONNX = Kind(".onnx", rb"\x0bfewshot-jax")
PLOT = Kind(".png", rb"Software\0fewshot-jax")
CONTACT_SHEET = Kind(".html", rb"<title>Predictions for \d+ \w+</title>")
CLASSIFIER = Kind(".safetensors", rb'"__metadata__":\{"fewshot_jax"')
_MARKED_BYTES = 1024


def output_path(
    name: str, flag: str = "--output", kind: Kind = ANY_TABLE, inputs: Iterable[str | None] = ()
) -> Path:
    """Checks the flag before the work that fills its file. Only an earlier output of its kind is replaced."""
    path = user_path(name)
    if path.suffix.lower() != kind.suffix or path.is_dir() or not path.parent.is_dir():
        raise UserError(
            f"Cannot write {path}: {flag} must name a {kind.suffix} file in a folder that exists."
        )
    if not path.exists():
        return path
    if any(each and user_path(each).exists() and path.samefile(user_path(each)) for each in inputs):
        raise UserError(f"{path} is an input of this command: choose another {flag}.")
    with _reporting(path, flag), path.open("rb") as file:
        start = file.read(_MARKED_BYTES)
    if start and not re.search(kind.mark, start):
        raise UserError(
            f"{path} is not an earlier output of this command: choose another {flag}, or delete it."
        )
    return path


def unfinished(output: Path) -> Path:
    """Where an interrupted command keeps its rows. They must not replace a whole table, or pass for one."""
    return output.with_name(f"{output.stem}-unfinished.csv")


@contextlib.contextmanager
def _reporting(output: Path, flag: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {output} ({error.strerror}): choose another {flag}.") from error


@contextlib.contextmanager
def replacing(output: Path, flag: str) -> Iterator[Path]:
    """Yields a path to write. The output appears whole or not at all."""
    with _reporting(output, flag), atomic(output) as path:
        yield path


@contextlib.contextmanager
def writing(output: Path, flag: str) -> Iterator[TextIO]:
    with (
        replacing(output, flag) as path,
        path.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        yield file


def write_csv(output: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with writing(output, "--output") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a name such as `=1+1`. A number such as `-1` stays as it is."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula and not re.fullmatch(r"[+-]\d*\.?\d+([eE][+-]?\d+)?", value) else value
