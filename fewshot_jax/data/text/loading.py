"""Datasets of texts, from strings, tables, folders or archives."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from fewshot_jax.data import columns
from fewshot_jax.data.arrangement import Catalogue
from fewshot_jax.data.collection import Collection
from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.files import listing
from fewshot_jax.data.files.entries import map_decoded
from fewshot_jax.data.text import reading
from fewshot_jax.data.text.reading import TEXTS
from fewshot_jax.data.text.texts import Texts
from fewshot_jax.data.text.tokens import Tokens
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

FORMAT = Format(Tokens())
BUNDLED = {"hwu64": Path(__file__).with_name("bundled") / "hwu64.csv"}


def from_texts(
    texts: Sequence[str],
    labels: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    splits: ArrayLike | None = None,
    name: str = "texts",
) -> Dataset:
    """Makes a dataset of labelled strings. A model opens it with its own tokeniser.

    Args:
        groups, splits, name: As in `from_features`.
    """
    count = len(items := (reader := Texts(Tokens())).items(texts))
    names = [reader.name(item, index) for index, item in enumerate(items)]
    catalogue = Catalogue(
        columns.class_names(labels, "labels", count),
        None if groups is None else columns.class_names(groups, "groups", count),
        columns.split_names(splits, count),
        names=names,
    )
    return _Corpus(name, "strings", list(map(reader.read, items, names, strict=True)), catalogue).dataset(
        FORMAT, False
    )


def intents() -> tuple[list[str], list[str]]:
    """The bundled `hwu64`: requests to a home assistant, and their 64 intents, intent after intent."""
    passages, labels, *_ = reading.labelled([BUNDLED["hwu64"]])
    return [each.text for each in passages], labels


def load(name: str, wanted: Format, for_testing: bool) -> Dataset:
    if tables := reading.tables_at(path := BUNDLED.get(name) or user_path(name).absolute()):
        passages, labels, splits, groups = reading.labelled(tables)
        if groups and (len(groups) < len(labels) or "" in groups):
            raise UserError(f"Some rows of {path} have no group; fill those in, or remove the column.")
        texts, edition = [reading.clean(*each) for each in passages], "table"
        catalogue = Catalogue(labels, groups or None, splits, names=[each.where for each in passages])
    else:
        source = listing.source(path, TEXTS)
        read = list(map_decoded(TEXTS, lambda entry, text: (*entry[:3], text), source.entries(), "Reading"))
        names, labels, splits, texts = map(list, zip(*read, strict=True))
        catalogue, edition = Catalogue(labels, None, splits, names=names), source.edition
    return _Corpus(name if name in BUNDLED else path.name, edition, texts, catalogue).dataset(
        wanted, for_testing
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _Corpus:
    name: str
    edition: str
    texts: Sequence[str]
    catalogue: Catalogue

    def dataset(self, wanted: Format, for_testing: bool) -> Dataset:
        assert isinstance(wanted.encoding, Tokens)
        reader, names = Texts(wanted.encoding), self.catalogue.names
        catalogue = self.catalogue._replace(digests=list(map(reading.digest, self.texts)))
        dataset = Collection(self.name, self.edition, TEXTS.noun, catalogue).dataset(
            wanted.encoding, lambda row: reader.encode(self.texts[row], names[row]), for_testing
        )
        return dataclasses.replace(dataset, reopen=self.dataset)
