"""Tasks in JSON Lines: an `input`, its `output` and any `options` on each line, as MetaICL has them."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fewshot_jax.data import columns
from fewshot_jax.data.arrangement import Catalogue
from fewshot_jax.data.class_split import split_named
from fewshot_jax.data.collection import Collection
from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.files import sheets, trees
from fewshot_jax.data.text import reading
from fewshot_jax.data.text.tokens import Tokens
from fewshot_jax.errors import UserError
from fewshot_jax.targets import Choices
from fewshot_jax.targets.words import MOST_OPTIONS, NEXT_OPTION

logger = logging.getLogger(__name__)

FORMAT = Format(Tokens(), Choices())
_ENOUGH = 1000  # Of a folder's entries, to tell whether it holds tasks.


class Question(NamedTuple):
    text: str
    options: tuple[str, ...]
    answer: int
    where: str

    @classmethod
    def of(cls, record: Mapping[str, Any], where: str) -> Self:
        """Without options, the output is the only one."""

        def cleaned(value: Any, key: str) -> str:
            if not isinstance(value, str | int | float):
                raise UserError(f"{where} has no text under `{key}`; fill it in or delete the line.")
            return reading.clean(str(value), f"The {key} of {where}")

        text, output = (cleaned(record.get(key), key) for key in ("input", "output"))
        if not isinstance(listed := record.get("options") or [output], list) or len(listed) > MOST_OPTIONS:
            raise UserError(f"The options of {where} are no list of at most {MOST_OPTIONS}; mend them.")
        if output not in (options := tuple(dict.fromkeys(cleaned(each, "options") for each in listed))):
            raise UserError(f"The output of {where} is not among its options; spell them alike.")
        return cls(text, options, options.index(output), where)

    def encode(self, encoding: Tokens) -> tuple[np.ndarray, bool]:
        """Its tokens, and whether they were cut so that the text and any one option fit a window."""
        whole = [encoding.encode(each) for each in (self.text, *self.options)]
        options = [each[: encoding.window // 2] for each in whole[1:]]
        if len({each.tobytes() for each in options}) < len(options):
            raise UserError(f"This model cannot tell the options of {self.where} apart: reword one.")
        text = whole[0][: encoding.window - max(map(len, options))]
        tokens = np.concatenate([text, *([NEXT_OPTION, *each] for each in options)], dtype=np.int32)
        return tokens, len(tokens) - len(options) < sum(map(len, whole))


def are_at(path: Path) -> bool:
    """Whether the path is such a file, or holds one among its first."""
    return any(
        _has_questions(file, trees.signature([str(file)]))
        for file in itertools.islice(_files(path, _ENOUGH), 3)
    )


@functools.lru_cache(maxsize=32)
def _has_questions(file: Path, signature: str) -> bool:
    with contextlib.suppress(UserError):  # It is some other file.
        return {"input", "output"} <= set(sheets.headings_of(file, ()))
    return False


def load(path: Path, wanted: Format, for_testing: bool) -> Dataset:
    """A line's task is its `task`, or else the first file or folder on its path that is no split's."""
    questions, tasks, splits = list[Question](), list[str](), list[Any]()
    for file in sorted(_files(path)):
        parts = file.relative_to(path).with_suffix("").parts if path.is_dir() else (file.stem,)
        split = split_named(parts[0]) if path.is_dir() else None
        for line, record in sheets.json_lines(file):
            questions.append(Question.of(record, f"{file} line {line}"))
            tasks.append(str(record.get("task") or parts[bool(split and parts[1:])]))
            splits.append(record.get("split") or split)
    given = [each and columns.split_names([each], 1)[0] for each in splits]
    return _dataset(path.name, questions, Catalogue(None, tasks, given), wanted.encoding, for_testing)


def _dataset(
    name: str, questions: Sequence[Question], catalogue: Catalogue, encoding: Any, for_testing: bool
) -> Dataset:
    digests = [
        reading.digest("\n".join((x.text, *sorted(x.options), x.options[x.answer]))) for x in questions
    ]
    catalogue = catalogue._replace(digests=digests, names=[each.where for each in questions])
    tokens, are_cut = zip(*(each.encode(encoding) for each in questions), strict=True)
    if any(are_cut) and encoding.vocabulary:
        example = questions[are_cut.index(True)].where
        logger.warning(
            "%d questions, such as %s, are cut to their first %d tokens.",
            sum(are_cut),
            example,
            encoding.window,
        )
    answers = np.array([each.answer for each in questions], np.int32)
    collection = Collection(name, "tasks", "question", catalogue, targets=answers)
    return dataclasses.replace(
        collection.dataset(encoding, tokens.__getitem__, for_testing), target=Choices()
    )


def _files(path: Path, most: int | None = None) -> Iterator[Path]:
    if not path.is_dir():
        return iter([path] if path.is_file() and path.suffix.lower() == ".jsonl" else [])
    found = (each for each in itertools.islice(path.rglob("*"), most) if each.suffix.lower() == ".jsonl")
    shown = (each for each in found if not any(part[0] == "." for part in each.relative_to(path).parts))
    return (each for each in shown if not any(map(trees.is_workdir, each.parents[:2])))
