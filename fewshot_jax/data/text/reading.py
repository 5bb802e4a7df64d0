"""Finds texts in tables and folders."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.data import columns
from fewshot_jax.data.class_split import require_distinct_spellings, split_named
from fewshot_jax.data.files import delimited, sheets, tables
from fewshot_jax.data.files.entries import Entry, FileKind, Item, digest_of
from fewshot_jax.errors import UserError

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 100_000
_WORDS_OF_PROSE = 3
# In order of preference, as `delimited.word` gives them.
SURE_HEADINGS = ("text", "texts", "sentence", "utterance", "message", "review", "reviewtext", "tweet")
HEADINGS = (*SURE_HEADINGS, "body", "content", "document", "question", "query", "description", "comment")
_LABEL_HEADINGS = (*delimited.LABEL_HEADINGS, "intent", "sentiment", "topic", "target")
_LABEL_NAME_HEADINGS = ("labeltext", "labelname")  # Beside a column of numbers, these say what they mean.


class Passage(NamedTuple):
    """A text from a table."""

    text: str
    where: str


class Labelled(NamedTuple):
    passages: list[Passage]
    labels: list[str]
    splits: list[str | None]
    groups: list[str]  # Empty without such a column.


def clean(text: str, name: str) -> str:
    """The text, however its accents and line ends were saved."""
    _require_length(len(text), name)
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text)).encode(errors="replace").decode()
    if not (text := text.strip().strip("\ufeff\u200b").strip()):
        raise UserError(f"{name} has no text; fill it in or leave it out.")
    return text


def has_texts(table: Path, headings: Sequence[str] = HEADINGS) -> bool:
    """Whether one of its columns is headed as texts are."""
    found = sheets.headings_of(table, HEADINGS)
    is_prose = table.suffix.lower() == ".txt" and any(re.search(r"\s\S+\s|[?!.]$", each) for each in found)
    return not is_prose and any(delimited.word(each) in headings for each in found)


def prose_heading(table: Path) -> str | None:
    """That of its column of texts, if most of them have several words."""
    if not has_texts(table):
        return None
    texts, rest = (sheet := sheets.read(table, HEADINGS, "text")).take(HEADINGS)
    is_prose = 2 * sum(len(each.split()) >= _WORDS_OF_PROSE for each in texts) > len(texts)
    return next(name for name, _ in sheet.columns if name not in dict(rest.columns)) if is_prose else None


def passages(table: Path) -> tuple[list[Passage], sheets.Sheet]:
    """A table's texts in order, and its other columns. In a .txt file without headings, each line is one."""
    if table.suffix.lower() == ".txt" and not has_texts(table):
        lines = enumerate(re.split(r"\r\n?|\n", delimited.read_text(table)), 1)
        if found := [
            Passage(line.strip(), f"{table} line {number}") for number, line in lines if line.strip()
        ]:
            logger.info("Each line of %s is a text.", table)
            return found, sheets.Sheet([each.where for each in found], [])
    texts, rest = sheets.read(table, HEADINGS, "text").take(HEADINGS)
    return list(map(Passage, map(delimited.unmarked, texts), rest.places, strict=True)), rest


def labelled(found: Sequence[Path], several: bool = False) -> Labelled:
    """The rows of these tables. With `several`, a label may be empty."""
    whole = Labelled([], [], [], [])
    for table in found:
        texts, rest = passages(table)
        labels, splits, groups = (
            rest.take(each)[0] for each in ((*_LABEL_NAME_HEADINGS, *_LABEL_HEADINGS), ["split"], ["group"])
        )
        if not labels:
            raise UserError(f"{table} has no column headed `label`: add one, beside one headed `text`.")
        if "" in labels and not several:
            raise UserError(f"{rest.places[labels.index('')]} has no label; fill it in or delete the row.")
        labels = [unicodedata.normalize("NFC", delimited.unmarked(label)) for label in labels]
        whole.passages.extend(texts)
        whole.labels.extend(columns.class_names(labels, "labels", len(texts)))
        whole.splits.extend(
            columns.split_names(splits, len(texts)) if splits else [_split(table)] * len(texts)
        )
        whole.groups.extend(groups)
    require_distinct_spellings({label: each.where for each, label in zip(*whole[:2], strict=True)})
    return whole


def tables_at(path: Path) -> list[Path]:
    """The path if it is a table of texts, or such a table for each split in that folder."""
    if path.is_file():
        is_table = path.suffix.lower() in tables.SUFFIXES
        return [path] if is_table and (has_texts(path) or not tables.lists_files(path, TEXTS)) else []
    named = (
        each for each in sorted(path.glob("*")) if _split(each) and each.suffix.lower() in tables.SUFFIXES
    )
    return [each for each in named if each.is_file() and has_texts(each)]


def digest(text: str) -> int:
    """Equal for texts that differ only in case and spacing."""
    return digest_of(" ".join(text.casefold().split()).encode())


def _require_length(characters: int, name: str) -> None:
    if characters > MAX_CHARACTERS:
        raise UserError(f"{name} has over {MAX_CHARACTERS:,} characters; cut it into parts.")


def _split(table: Path) -> str | None:
    return split_named(table.stem)


def _decode(content: bytes, name: str) -> str:
    _require_length(len(content) // 4 - 1, name)  # No character takes more bytes.
    return clean(delimited.decoded(content, name), name)


def _inspect(entry: Entry, text: str) -> Item:
    return Item(entry.name, entry.label, entry.split, digest(text), len(text))


TEXTS = FileKind(
    "text",
    lambda name: name.lower().endswith((".txt", ".text", ".md", ".rst")),
    lambda _: False,
    _decode,
    _inspect,
    "1",
)
