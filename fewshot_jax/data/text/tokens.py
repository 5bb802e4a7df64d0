"""The encoding of text."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from fewshot_jax.data.encoding import Encoding
from fewshot_jax.data.sequences import SHORTEST
from fewshot_jax.nets import tokeniser
from fewshot_jax.nets.hub import SENTENCE_ENCODER


@dataclasses.dataclass(frozen=True)
class Tokens(Encoding):
    """int32 [tokens]: each token's id plus 1, as 0 is padding.

    A long text is cut into windows, each with the tokeniser's first and last token and the prefix.

    Attributes:
        vocabulary: The tokeniser's whole definition, as `tokeniser.packed` gives it. Without one, the tokens
            are UTF-8 bytes.
        prefix: What the encoder was trained to find before each text.
        causal: It is for a language model's prompts, so a text has only its own tokens, and one window.
    """

    kind, dtype, is_sequence, batch_values = "texts", np.int32, True, 192
    vocabulary: str = ""
    window: int = 256
    prefix: str = ""
    lower_case: bool = False
    causal: bool = False

    @property
    def shape(self) -> tuple[int]:
        return (SHORTEST,)

    @property
    def backbones(self) -> tuple[str, ...]:
        return (SENTENCE_ENCODER,)

    def encode(self, text: str) -> np.ndarray:
        """It is empty if the tokeniser finds nothing in the text."""
        if not self.vocabulary:
            return np.frombuffer(text.encode(), np.uint8).astype(np.int32) + 1
        if self.causal:
            return np.array(tokeniser.plain_ids(self.vocabulary, text), np.int32)
        ids, start = self._ids(self.prefix + text), self._start
        windows = itertools.batched(ids[len(start) : -1], self.window - len(start) - 1, strict=False)
        return np.array([each for window in windows for each in (*start, *window, ids[-1])], np.int32) + 1

    def __repr__(self) -> str:
        return f"Tokens{tokeniser.checksum(self.vocabulary), self.window, self.prefix, self.lower_case}"

    def _ids(self, text: str) -> Any:
        return tokeniser.unpacked(self.vocabulary).encode(text.lower() if self.lower_case else text).ids

    @functools.cached_property
    def _start(self) -> list[int]:
        return self._ids(self.prefix.rstrip())[:-1]
