"""A tokeniser's definition as a short string, so that a record holds all that reading a text needs."""

import base64
import functools
import zlib
from pathlib import Path
from typing import Any

from fewshot_jax.errors import UserError


def packed(path: Path) -> str:
    """The definition in a `tokenizer.json`."""
    try:
        unpacked(definition := _compressed(path.read_bytes()))
    except Exception as error:  # The library raises no narrower kind.
        raise UserError(f"{path} cannot be read ({error}): restore it.") from error
    return definition


@functools.lru_cache(maxsize=4)
def unpacked(definition: str) -> Any:
    """A `tokenizers.Tokenizer` that neither pads nor truncates."""
    import tokenizers  # Only here, as pictures need none.

    tokeniser = tokenizers.Tokenizer.from_buffer(zlib.decompress(base64.b64decode(definition)))
    tokeniser.no_padding()
    tokeniser.no_truncation()
    tokeniser.encode_special_tokens = True  # A text that spells one is only text.
    return tokeniser


def plain_ids(definition: str, text: str) -> list[int]:
    """Without a first or a last token, and each plus 1, as 0 is padding."""
    return [each + 1 for each in unpacked(definition).encode(text, add_special_tokens=False).ids]


def checksum(definition: str) -> str:
    return f"{zlib.crc32(definition.encode()):08x}"


@functools.lru_cache(maxsize=4)
def _compressed(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()
