"""A split that is too large to keep in memory."""

import io
import os
import threading
import weakref
from typing import Any

import numpy as np

from fewshot_jax.data.dataset import Split
from fewshot_jax.errors import UserError


class DiskSplit(Split):
    """Reads rows from the file: pages read through the map would stay in the process's resident memory."""

    inputs: np.memmap

    def __init__(
        self, inputs: np.memmap, class_names: tuple[str, ...], class_sizes: np.ndarray, **others: Any
    ):
        super().__init__(inputs, class_names, class_sizes, **others)
        self._file, self._lock = io.FileIO(str(inputs.filename)), threading.Lock()
        weakref.finalize(self, self._file.close)

    def take(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, np.int64)
        count, row_bytes = len(self.inputs), self.inputs.strides[0]
        if rows.size and not -count <= rows.min() <= rows.max() < count:
            raise IndexError(f"rows {rows.min()} to {rows.max()} are out of bounds for {count} inputs")
        taken = np.empty((rows.size, row_bytes), np.uint8)
        offsets = (self.inputs.offset + rows.ravel() % count * row_bytes).tolist()
        if hasattr(os, "posix_fadvise"):  # On Linux. The disk then fetches all rows at once, not in turn.
            for offset in offsets:
                os.posix_fadvise(self._file.fileno(), offset, row_bytes, os.POSIX_FADV_WILLNEED)
        with self._lock:
            for row, offset in zip(taken, offsets, strict=True):
                self._file.seek(offset)
                if self._file.readinto(row.data) != row_bytes:
                    raise UserError(
                        f"{self.inputs.filename} was cut short while in use; run the command again."
                    )
        return taken.view(self.inputs.dtype).reshape(*rows.shape, *self.inputs.shape[1:])
