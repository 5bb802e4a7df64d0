"""Embeddings on disk. Each is found by its input's content, in a file named after what computed it.

The cache never decides a result or stops a run: whatever it cannot give whole is computed again.
"""

import contextlib
import logging
import sqlite3
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

from fewshot_jax.data.files import storage

FORMAT = 2  # It is part of the file's name, so no version ever opens another's file.
_WAIT_SECONDS = 600  # for another process's write
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

logger = logging.getLogger(__name__)


class EmbeddingCache:
    def __init__(self, fingerprint: str, shape: tuple[int, ...]) -> None:
        self.path = storage.cache_dir("embeddings") / f"{fingerprint}-v{FORMAT}.sqlite"
        self._shape, self._has_warned = shape, False

    def get(self, key: bytes) -> np.ndarray | None:
        with self._forgiving(), self._open() as database:
            row = database.execute("SELECT value, checksum FROM embeddings WHERE key = ?", [key]).fetchone()
            if row and isinstance(row[0], bytes) and zlib.crc32(key + row[0]) == row[1]:
                return np.frombuffer(row[0], "<f4").reshape(self._shape)
        return None

    def put(self, embeddings: Mapping[bytes, np.ndarray]) -> None:
        values = {key: value.astype("<f4").tobytes() for key, value in embeddings.items()}
        rows = ((key, value, zlib.crc32(key + value)) for key, value in values.items())
        with self._forgiving(), self._open() as database:
            database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", rows)

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, value, checksum)")
            yield database

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) in _DAMAGE:
                with contextlib.suppress(OSError):
                    self.path.unlink()
            elif not self._has_warned:
                self._has_warned = True
                logger.warning("Going on without the cache %s (%s).", self.path, error)
