"""Texts as users hold them: strings, a table's rows, or the `Path`s of files."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_jax.data.encoding import Items, Preview, Reader
from fewshot_jax.data.files import delimited, listing
from fewshot_jax.data.files.entries import read_bytes
from fewshot_jax.data.text import reading
from fewshot_jax.data.text.reading import TEXTS, Passage
from fewshot_jax.data.text.tokens import Tokens
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

_PREVIEW_CHARACTERS = 600


def text_column(frame: Any) -> Any:
    """A data frame's column of texts, if one is headed so."""
    words = {delimited.word(str(heading)): heading for heading in getattr(frame, "columns", ())}
    found = (frame[words[each]] for each in reading.HEADINGS if each in words)
    return next((column for column in found if np.asarray(column).dtype.kind not in "biuf"), None)


class Texts(Reader[Tokens]):
    version, heading, window, most_previews = TEXTS.version, "text", 1024, 5000

    def items(self, texts: Any) -> list[Any]:
        if isinstance(texts, str | bytes | os.PathLike):
            raise UserError("Give a list of texts, even if there is only one.")
        if (column := text_column(texts)) is not None:
            return list(column)
        if len(shape := getattr(texts, "shape", ())) > 1 and shape[1:] != (1,):
            raise UserError(f"The texts have shape {shape}: give one column, or head it `text`.")
        return list(np.ravel(texts) if shape[1:] else texts)

    def read(self, item: Any, name: str) -> str:
        if isinstance(item, os.PathLike):
            return TEXTS.decode(read_bytes(user_path(item)), name)
        if not isinstance(text := item.text if isinstance(item, Passage) else item, str):
            raise UserError(f"{name} is {str(text)[:40]}, which is no string; fill it in or leave it out.")
        return reading.clean(text, name)

    def digest(self, content: str) -> bytes:
        return hashlib.sha256(content.encode()).digest()

    def encode(self, content: str, name: str) -> np.ndarray:
        if not len(tokens := self.encoding.encode(content)):
            raise UserError(f"{name} has nothing that this model can read; fill it in or leave it out.")
        if self.encoding.causal and len(tokens) > (most := self.encoding.window):
            raise UserError(
                f"{name} has {len(tokens):,} tokens, and this language model takes {most:,}; shorten it, "
                "or use a sentence encoder."
            )
        return tokens

    def labelled(self, path: Path, several: bool = False) -> Items:
        if found := reading.tables_at(path):
            passages, labels, *_ = reading.labelled(found, several)
            return Items(
                passages, [each.where for each in passages], labels, (), [each.text for each in passages]
            )
        return _as_paths(listing.labelled(path, TEXTS, several))

    def unlabelled(self, path: Path) -> Items:
        if listing.is_table(path) and reading.tables_at(path):
            passages, rest = reading.passages(path)
            return Items(passages, rest.places, (), rest.columns, [each.text for each in passages])
        if path.is_file() and not (listing.is_table(path) or TEXTS.has_name(path.name)):
            raise UserError(f"{path} is no table or text file: save it as CSV, JSON Lines or .txt.")
        return _as_paths(listing.unlabelled(path, TEXTS))

    def name(self, item: Any, index: int) -> str:
        if isinstance(item, Passage):
            return item.where
        return super().name(None if isinstance(item, str) else item, index)

    def cell(self, item: Any) -> str:
        return self.read(item, self.name(item, 0))

    def preview(self, item: Any) -> Preview:
        text = self.cell(item)
        return Preview("text", text[:_PREVIEW_CHARACTERS] + "…" * (len(text) > _PREVIEW_CHARACTERS))


def _as_paths(files: Items) -> Items:
    """A string would be a text."""
    return files._replace(items=list(map(Path, files.items)))
