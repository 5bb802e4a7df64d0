"""Paths that users give, and writing files so that a partial one never looks complete."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def user_path(name: str | os.PathLike[str]) -> Path:
    """Expands `~`. A name such as `~$draft`, on which `Path.expanduser` fails, stays as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write, and moves it to `path` when the block succeeds. Hold the folder's lock."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
