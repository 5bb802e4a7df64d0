"""Folders that a command fills with a file for each input. No file ever replaces another."""

import logging
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pathvalidate

from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

from .rows import Row

logger = logging.getLogger(__name__)

_UNLABELLED = "unlabelled"
_LONGEST_STEM = 200  # In bytes. It leaves room for a number and a suffix.


def empty_folder(name: str, flag: str, inputs: Sequence[str | None]) -> Path:
    """Checks the flag before the work."""
    folder = user_path(name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder: give {flag} a new one.")
    if outer := [x for x in inputs if x and folder.resolve().is_relative_to(user_path(x).resolve())]:
        raise UserError(
            f"{folder} is inside {outer[0]}, where a later run would read it: choose another {flag}."
        )
    return folder


def sort_into(folder: Path, classes: Sequence[str], rows: Sequence[Row]) -> None:
    """Copies the rows' files into a folder for each class."""
    top = FreeNames()
    places = {label: (folder / top.free(label), FreeNames()) for label in classes}
    rest = folder / top.free(_UNLABELLED), FreeNames()
    try:
        for row in rows:
            for place, names in [places[label] for label in row.labels] or [rest]:
                if (source := Path(row.path)).is_file():
                    place.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(source, place / names.free(source.stem, source.suffix))
    except OSError as error:
        raise UserError(
            f"Cannot copy {row.path} into {folder} ({error.strerror}): it is incomplete."
        ) from error
    logger.info("Copied the files into %s.", folder)


class FreeNames:
    """Names within one folder that are valid, visible and distinct on any file system."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def free(self, stem: str, suffix: str = "") -> str:
        readable = stem.encode(errors="replace").decode()
        stem = pathvalidate.sanitize_filename(readable, "_", max_len=_LONGEST_STEM).lstrip(".") or "_"
        name, first = stem + suffix, _key(stem + suffix)
        while _key(name) in self._uses:
            self._uses[first] += 1
            name = f"{stem}-{self._uses[first]}{suffix}"
        self._uses[_key(name)] = 1
        return name


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
