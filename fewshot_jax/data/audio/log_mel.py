"""The encoding of sound."""

import dataclasses
import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewshot_jax.data.audio.reading import RATE
from fewshot_jax.data.encoding import Encoding
from fewshot_jax.data.sequences import SHORTEST

_FLOOR = 1e-10  # Of a band's power.
_LOG_FLOOR_STORED = 1  # Above 0, which is padding.
_FRAMES_AT_ONCE = 4096


@dataclasses.dataclass(frozen=True)
class LogMel(Encoding):
    """float32 [frames, bands]: 11 plus the decimal log of the power in each mel band, and at least 1.

    The clip is first centred and scaled to a peak of 1, so that the gain of a recording does not matter.

    Attributes:
        window, hop: In samples at 16 kHz. The defaults are MetaAudio's.
    """

    kind, is_sequence, batch_values = "clips", True, 20_000
    bands: int = 128
    window: int = 1024
    hop: int = 512

    @property
    def shape(self) -> tuple[int, int]:
        return SHORTEST, self.bands

    @property
    def backbones(self) -> tuple[str, ...]:
        return ("audio_conv4",)

    def encode(self, samples: np.ndarray) -> np.ndarray:
        samples = np.pad(samples, (0, max(0, self.hop - len(samples))))
        samples = samples - samples.mean()
        padded = np.pad(samples / max(np.abs(samples).max(), _FLOOR), self.window // 2, "reflect")
        frames = sliding_window_view(padded, self.window)[:: self.hop][:-1]
        hann, filters = np.float32(np.hanning(self.window + 1)[:-1]), _mel_filters(self.bands, self.window)
        parts = np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
        power = np.concatenate([np.square(np.abs(np.fft.rfft(part * hann))) @ filters for part in parts])
        return np.log10(power.clip(_FLOOR) / _FLOOR, dtype=np.float32) + _LOG_FLOOR_STORED


@functools.cache
def _mel_filters(bands: int, window: int) -> np.ndarray:
    """[frequencies, bands]: Slaney's triangles of equal area, evenly spaced to 1 kHz and in ratio above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    frequencies = np.fft.rfftfreq(window, 1 / RATE)
    corners = sliding_window_view(edges, 3)
    triangles = [np.interp(frequencies, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners]
    return np.array(triangles, np.float32).T
