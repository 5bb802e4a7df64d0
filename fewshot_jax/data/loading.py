"""Opens a dataset of any kind by its name or path. A new kind of input joins the tables here."""

import dataclasses
import functools
import logging
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.data.audio import loading as audio
from fewshot_jax.data.audio.clips import Clips
from fewshot_jax.data.audio.log_mel import LogMel
from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.encoding import Encoding, Reader
from fewshot_jax.data.files import trees
from fewshot_jax.data.generated import functions, shapes
from fewshot_jax.data.images import loading as images
from fewshot_jax.data.images import pairs
from fewshot_jax.data.images.pictures import Pictures
from fewshot_jax.data.images.preprocessing import Preprocessing
from fewshot_jax.data.kinds import kind_of
from fewshot_jax.data.text import loading as text
from fewshot_jax.data.text import questions
from fewshot_jax.data.text.texts import Texts
from fewshot_jax.data.text.tokens import Tokens
from fewshot_jax.data.vectors.files import Vectors, read_examples
from fewshot_jax.data.vectors.rows import headings_of, numbers
from fewshot_jax.data.vectors.standardisation import Standardisation
from fewshot_jax.errors import UserError
from fewshot_jax.runtime import user_code
from fewshot_jax.runtime.paths import user_path
from fewshot_jax.targets import Classes, Edits, Names

logger = logging.getLogger(__name__)

BENCHMARKS = (*images.BENCHMARKS, *audio.BENCHMARKS)
BUILT_IN = (*BENCHMARKS, *text.BUNDLED, *functions.FAMILIES, shapes.NAME)  # Names that win over a folder's.
_READERS: dict[type[Encoding], type[Reader]] = {
    Preprocessing: Pictures,
    Standardisation: Vectors,
    Tokens: Texts,
    LogMel: Clips,
}
TRANSFORMS = tuple(dict.fromkeys(key for encoding in _READERS for key in encoding.transforms))
_IN_MEMORY = "memory:"
_HELD: weakref.WeakValueDictionary[str, Dataset] = weakref.WeakValueDictionary()


class _Found(NamedTuple):
    """Data that has been recognised, but perhaps not read."""

    format: Callable[[bool], Format]  # Its default, given whether it is only for testing.
    kinds: tuple[str, str]  # Of its encoding and its target.
    open: Callable[[Format, bool], Dataset]


def load_dataset(
    name_or_path: str | os.PathLike[str], preprocessing: Encoding | None = None, *, for_testing: bool = False
) -> Dataset:
    """Opens a benchmark, a folder, an archive, a table, an .npz file, a TFDS dataset or `FILE.py:NAME`.

    A benchmark's name wins over a folder of that name; write `./cub` for the folder.

    Args:
        preprocessing: The encoding of its inputs, in place of its default.
        for_testing: Make all classes test classes, unless the data holds out some itself.
    """
    default = _find(name := os.fspath(name_or_path)).format(for_testing)
    return open_dataset(name, default._replace(encoding=preprocessing or default.encoding), for_testing)


def default_format(name: str) -> Format:
    return _find(name).format(False)


def open_dataset(name: str, wanted: Format, for_testing: bool = False) -> Dataset:
    """The data in a model's format. Classes serve as `Names`, and their pictures as `Edits`."""
    found, is_derived = _find(name), isinstance(wanted.target, Names | Edits)
    given = wanted._replace(target=Classes()) if is_derived else wanted
    if found.kinds != _kinds(given):
        has, needs = ("{} with {}".format(*kinds) for kinds in (found.kinds, _kinds(given)))
        raise UserError(
            f"{name} has {has}, and cannot be mixed with {needs}: use other data or another model."
        )
    if isinstance(wanted.target, Edits):
        return pairs.load(name, wanted.encoding, lambda: found.open(given, for_testing))
    dataset = dataclasses.replace(found.open(given, for_testing), reopen=found.open)
    return dataclasses.replace(dataset, target=wanted.target) if is_derived else dataset


def name_of(dataset: Dataset) -> str:
    """A name by which a dataset in memory opens in this process, for as long as the caller holds it."""
    _HELD[name := f"{_IN_MEMORY}{dataset.fingerprint}-{id(dataset):x}"] = dataset
    return name


def encoding_from_record(record: Mapping[str, Any]) -> Encoding:
    """The inverse of `Encoding.record`."""
    fields = dict(record)
    return {each.kind: each for each in _READERS}[fields.pop("kind")](**fields)


def reader_for(encoding: Encoding) -> Reader:
    return _READERS[type(encoding)](encoding)


def encoding_as_features(inputs: Any) -> Encoding:
    """For a matrix of numbers, or the `Path` of a file of them: the encoding that takes them as they are."""
    if isinstance(inputs, Path):
        rows = read_examples(inputs, several=True)
        return Standardisation.unchanged(rows.inputs, rows.headings)
    return Standardisation.unchanged(numbers(inputs, "inputs"), headings_of(inputs))


def _find(name: str) -> _Found:
    if name in functions.FAMILIES:
        return _known(functions.FORMAT, functools.partial(functions.generate, name))
    if name == shapes.NAME:
        return _known(shapes.FORMAT, shapes.generate)
    if name.startswith(_IN_MEMORY):
        if name not in _HELD:
            raise UserError("This run's data was given in memory: name the data to use.")
        return _whole(_HELD[name])
    if user_code.names_code(name):
        return _from_code(user_code.absolute(name), user_code.source_of(name))
    path = text.BUNDLED.get(name) or user_path(name)
    if name and name not in BUILT_IN and questions.are_at(path):
        return _known(questions.FORMAT, functools.partial(questions.load, path.absolute()))
    kind = kind_of(path) if name and name not in BENCHMARKS else None
    if kind == Standardisation.kind:
        return _from_rows(path.absolute(), trees.signature([str(path)]))
    if kind == Tokens.kind:
        return _known(text.FORMAT, functools.partial(text.load, name))
    if kind == LogMel.kind or name in audio.BENCHMARKS:
        return _known(Format(LogMel()), functools.partial(audio.load, name))
    return _known(Format(images.default_preprocessing(name)), functools.partial(images.load, name))


@functools.lru_cache(maxsize=8)
def _from_rows(path: Path, signature: str) -> _Found:
    rows = read_examples(path)
    logger.info("%s: %s.", path.name, rows.summary())
    return _Found(
        functools.cache(lambda for_testing: rows.dataset(None, for_testing).format), rows.kinds, rows.dataset
    )


@functools.lru_cache(maxsize=8)
def _from_code(name: str, source: bytes) -> _Found:
    found = user_code.load(name)
    if not isinstance(dataset := found() if callable(found) else found, Dataset):
        raise UserError(
            f"{name} gives no Dataset: make one with from_arrays, from_features, from_texts or from_tasks."
        )
    return _whole(dataset)


def _whole(dataset: Dataset) -> _Found:
    def reopen(wanted: Format, for_testing: bool) -> Dataset:
        if wanted == dataset.format and not (for_testing and dataset.reopen):
            return dataset
        if dataset.reopen is None:
            raise UserError(f"{dataset.name} has {dataset.encoding}, but the model takes {wanted.encoding}.")
        return dataset.reopen(wanted, for_testing)

    return _known(dataset.format, reopen)


def _known(default: Format, opener: Callable[[Format, bool], Dataset]) -> _Found:
    return _Found(lambda _: default, _kinds(default), opener)


def _kinds(of: Format) -> tuple[str, str]:
    return of.encoding.kind, of.target.kind
