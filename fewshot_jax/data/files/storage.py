"""Where prepared data and caches lie, and the lock for writing there."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

FORMAT = 1  # Raise it when a stored layout, or the pixels that the reader gives, change.

_logger = logging.getLogger(__name__)


def data_dir() -> Path:
    """Returns TFDS's data directory, without the second that importing TFDS takes."""
    return user_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").absolute()


def cache_dir(location: str | Path) -> Path:
    """Returns the folder for everything derived from the data at `location`."""
    root = user_path(os.environ.get("FEWSHOT_CACHE_DIR") or data_dir() / "fewshot_cache")
    key = hashlib.sha256(os.fsencode(location)).hexdigest()[:12]
    return root.absolute() / f"v{FORMAT}" / f"{Path(location).name[:40]}-{key}"


@contextlib.contextmanager
def writing(folder: Path, variable: str = "FEWSHOT_CACHE_DIR") -> Iterator[None]:
    """Holds the lock on `folder`. `variable` is the environment variable that moves it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock")
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            _logger.info("Waiting for another process that is writing to %s.", folder)
            held = lock.acquire()
        with held:
            yield
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder} ({error}); make room there, or set {variable} to another folder."
        ) from error
