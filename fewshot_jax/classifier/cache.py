"""Embeddings on disk. Each is found by its picture's content, in a file named after what computed it."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping

import numpy as np

from fewshot_jax.data import storage
from fewshot_jax.errors import UserError

FORMAT = 1  # It is part of the file's name, so no version ever opens another's file.
_WAIT_SECONDS = 600  # for another process's write


class EmbeddingCache:
    def __init__(self, fingerprint: str, shape: tuple[int, ...]) -> None:
        self.path = storage.cache_dir("embeddings") / f"{fingerprint}-v{FORMAT}.sqlite"
        self._shape = shape

    def get(self, key: bytes) -> np.ndarray | None:
        with self._open() as database:
            row = database.execute("SELECT value FROM embeddings WHERE key = ?", [key]).fetchone()
            return row and np.frombuffer(row[0], "<f4").reshape(self._shape)

    def put(self, embeddings: Mapping[bytes, np.ndarray]) -> None:
        rows = ((key, value.astype("<f4").tobytes()) for key, value in embeddings.items())
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.path, _WAIT_SECONDS)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, value BLOB)")
                yield database
        except (OSError, sqlite3.Error, ValueError) as error:
            raise UserError(
                f"Cannot use the cache {self.path} ({error}): delete it, or set FEWSHOT_CACHE_DIR to "
                "another folder."
            ) from error
