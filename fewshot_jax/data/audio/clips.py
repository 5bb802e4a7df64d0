"""Clips as users hold them: paths, files' bytes, or samples with their rate."""

import base64
import hashlib
import io
import os
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from fewshot_jax.data.audio import reading
from fewshot_jax.data.audio.log_mel import LogMel
from fewshot_jax.data.encoding import Items, Preview, Reader
from fewshot_jax.data.files import listing
from fewshot_jax.data.files.entries import read_bytes
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

_PREVIEW_SECONDS = 10
_RATES = range(1000, 768_001)


def is_sampled(item: Any) -> bool:
    """Whether it is a pair of samples and their rate, as `soundfile.read` gives."""
    return (
        isinstance(item, tuple | list)
        and len(item) == 2
        and isinstance(item[1], Real)
        and np.ndim(item[0]) > 0
    )


class Clips(Reader[LogMel]):
    version, window, most_previews = reading.VERSION, 32, 500

    def items(self, clips: Any) -> list[Any]:
        if isinstance(clips, str | os.PathLike | bytes) or is_sampled(clips):
            raise UserError("Give a list of clips, even if there is only one.")
        return list(np.ravel(clips) if getattr(clips, "shape", ())[1:] == (1,) else clips)

    def read(self, clip: Any, name: str) -> bytes | np.ndarray:
        """A file's bytes, or samples at the standard rate."""
        if isinstance(clip, str | os.PathLike):
            return read_bytes(user_path(clip))
        if isinstance(clip, bytes):
            return clip
        if not is_sampled(clip) or int(clip[1]) not in _RATES or np.ndim(clip[0]) > 2:
            raise UserError(
                f"{name} is no clip: give a path, a file's bytes, or a pair of samples and their rate."
            )
        samples = np.asarray(clip[0])
        if samples.dtype.kind != "f" and samples.dtype not in (np.uint8, np.int16, np.int32):
            raise UserError(f"{name} has samples of type {samples.dtype}: give floats, int16 or int32.")
        scaled = samples / (2.0 ** (8 * samples.itemsize - 1) if samples.dtype.kind in "iu" else 1)
        # There are more samples than channels, whichever comes first.
        mixed = scaled.mean(axis=int(np.argmin(scaled.shape))) if scaled.ndim == 2 and scaled.size else scaled
        return reading.standard(np.ravel(mixed).astype(np.float32), float(clip[1]), name)

    def digest(self, content: bytes | np.ndarray) -> bytes:
        return hashlib.sha256(content if isinstance(content, bytes) else content.tobytes()).digest()

    def encode(self, content: bytes | np.ndarray, name: str) -> np.ndarray:
        return self.encoding.encode(reading.decode(content, name) if isinstance(content, bytes) else content)

    def labelled(self, path: Path, several: bool = False) -> Items:
        return listing.labelled(path, reading.CLIPS, several)

    def unlabelled(self, path: Path) -> Items:
        return listing.unlabelled(path, reading.CLIPS)

    def preview(self, item: str) -> Preview:
        """Its start as MP3, which every browser plays."""
        samples = reading.decode(read_bytes(item), item)[: _PREVIEW_SECONDS * reading.RATE]
        soundfile.write(
            mp3 := io.BytesIO(), samples / max(1, np.abs(samples).max()), reading.RATE, format="MP3"
        )
        return Preview("audio", f"data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}")
