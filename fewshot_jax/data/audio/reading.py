"""The one audio reader: any clip becomes one channel at 16 kHz."""

import io
import re
from pathlib import Path
from typing import IO

import numpy as np
import soundfile
import soxr

from fewshot_jax.data.files.entries import Entry, FileKind, Item, digest_of
from fewshot_jax.errors import UserError

RATE = 16_000
MAX_SECONDS = 600
VERSION = f"{soundfile.__libsndfile_version__} {soxr.__version__} 1"  # Raise the number if samples change.
_SUFFIXES = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64"),
    *(".m4a", ".aac", ".wma", ".amr"),  # libsndfile can't read these; an error is better than losing them.
)
_SILENCE = 1e-4  # Of full scale. The dither of 16 bits stays below it.
_SHORTEST = 0.01  # Seconds.
_BLOCK = 2**16
# libsndfile reads what there is of a file that was cut short, and only notes that in its log.
_CHUNK_SIZE = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_HALF_A_PAGE = re.compile(r"lacks an end-of-stream.*\n.*Junk after")  # A recorder may just omit the end mark.
_STREAMED_BYTES = 0x7F000000  # A program that writes to a pipe leaves a size this large in the header.
_MP3_SLACK = 0.9  # Without a header, an MP3's length is only estimated.
_ESC_NAME = re.compile(r"(?:^|/)\d-(\d+)-[A-Z]-(\d+)\.\w+$")  # FOLD-RECORDING-TAKE-CLASS


def decode(content: bytes, name: str) -> np.ndarray:
    """A file's samples, float32 [samples]."""
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            _require_length(file.frames if file.frames < 2**62 else 0, file.samplerate, name)
            blocks = []
            while len(block := file.read(_BLOCK, "float32", always_2d=True)):
                blocks.append(block.mean(axis=1))
                _require_length((len(blocks) - 1) * _BLOCK, file.samplerate, name)
            if _is_cut_short(file, content, sum(map(len, blocks))):
                raise UserError(f"{name} is truncated; copy or record it again, or remove it.")
            return standard(np.concatenate([np.zeros(0, np.float32), *blocks]), file.samplerate, name)
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"{name} is truncated or not readable audio ({error.error_string.strip(' .')}); save it as WAV, "
            "FLAC, Ogg or MP3, or remove it."
        ) from error


def standard(samples: np.ndarray, rate: float, name: str) -> np.ndarray:
    """One channel's samples, from -1 to 1, at `RATE`."""
    _require_length(len(samples), rate, name)
    if not np.isfinite(samples).all():
        raise UserError(f"{name} has samples that are not finite; replace or remove it.")
    if not len(samples) or np.ptp(samples) < 2 * _SILENCE:
        raise UserError(f"{name} is {'silent' if len(samples) else 'empty'}; replace or remove it.")
    if len(samples) < _SHORTEST * rate:
        raise UserError(f"{name} is shorter than {1000 * _SHORTEST:.0f} ms; replace or remove it.")
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)


def esc_parts(name: str) -> tuple[str, int] | None:
    """The recording and the class number, if the file is named as ESC-50's are."""
    return (match := _ESC_NAME.search(name)) and (match[1], int(match[2]))


def _require_length(samples: int, rate: float, name: str) -> None:
    if samples > MAX_SECONDS * rate:
        raise UserError(f"{name} is longer than {MAX_SECONDS // 60} minutes; cut it into clips.")


def _is_cut_short(file: soundfile.SoundFile, content: bytes, frames: int) -> bool:
    if sizes := _CHUNK_SIZE.search(file.extra_info):
        return int(sizes[2]) + 1 < int(sizes[1]) < _STREAMED_BYTES
    if file.format == "MP3":
        return bool(re.search(rb"Xing|Info", content[: 2**20])) and frames < _MP3_SLACK * file.frames
    return bool(_HALF_A_PAGE.search(file.extra_info))


def _has_header(file: Path | IO[bytes]) -> bool:
    try:
        return bool(soundfile.info(file))
    except soundfile.SoundFileError, TypeError:
        return False


def _inspect(entry: Entry, samples: np.ndarray) -> Item:
    recording = entry.recording or (esc_parts(entry.name) or [""])[0]
    digest = digest_of(samples.tobytes()) if entry.digest is None else entry.digest
    return Item(entry.name, entry.label, entry.split, digest, len(samples), 0, recording)


CLIPS = FileKind(
    "clip", lambda name: name.lower().endswith(_SUFFIXES), _has_header, decode, _inspect, VERSION
)
