"""The CSV files that commands write."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fewshot_jax.data.storage import atomic
from fewshot_jax.errors import UserError


def output_path(name: str) -> Path:
    """Checks `--output` before the work that fills it."""
    path = Path(name).expanduser()
    if path.suffix.lower() != ".csv" or path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: --output must name a .csv file in a folder that exists.")
    return path


def write_csv(output: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    try:
        with atomic(output) as path, path.open("w", newline="", encoding="utf-8", errors="replace") as file:
            writer = csv.writer(file)
            writer.writerow(header)
            writer.writerows(map(_as_text, row) for row in rows)
    except OSError as error:
        raise UserError(f"Cannot write {output} ({error.strerror}): choose another --output.") from error


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a name such as `=1+1`."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
