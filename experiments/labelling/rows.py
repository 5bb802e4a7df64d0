"""The table of predictions."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fewshot_jax.classifier.fitted import Answer, Fitted
from fewshot_jax.classifier.rule import Rule
from fewshot_jax.data.encoding import Items
from fewshot_jax.data.files.delimited import BETWEEN_LABELS, word

from ..outputs import write_csv

logger = logging.getLogger(__name__)


@dataclasses.dataclass(slots=True)
class Row:
    """
    Attributes:
        confidence: None for an input that cannot be read.
        guess: The labels that it would have had, were none withheld.
        example: Its given labels, if it is one of the examples.
        ask: Its place among the inputs that are worth labelling next, from 1.
        cells: Those of the further columns that were asked for.
    """

    path: str
    labels: Sequence[str] = ()
    confidence: float | None = None
    guess: Sequence[str] = ()
    example: str = ""
    ask: int | None = None
    cells: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Table:
    """With so many of the `top` classes and of the `nearest` examples in each row."""

    fitted: Fitted
    rule: Rule
    queries: Items
    examples: Items
    top: int = 0
    nearest: int = 0

    def row(self, path: str, answer: Answer) -> Row:
        fitted, chances = self.fitted, answer.probabilities
        labels, guess = (
            list(map(text, fitted.classes[marks].tolist()))
            for marks in (self.rule.marks(fitted, answer), self.rule.guess(fitted, answer))
        )
        # With several labels, it is that of the class that is least sure to be in or out.
        confidence = np.maximum(chances, 1 - chances).min() if fitted.multilabel else chances.max()
        cells = [joined(guess), f"{answer.novelty:.4g}"] if self.rule.unknown else []
        for index in np.argsort(-chances, stable=True)[: self.top] if self.top else ():
            cells += [text(fitted.classes[index].item()), f"{chances[index]:.4f}"]
        if self.nearest and len(fitted.rows):
            cells += [self._shown.get(each.name, each.name) for each in fitted.nearest(answer, self.nearest)]
        return Row(path, labels, float(confidence), guess, joined(answer.example or ()), None, cells)

    def write(self, output: Path, rows: Sequence[Row]) -> None:
        further = ["guess", "novelty"] if self.rule.unknown else []
        for rank in range(1, 1 + min(self.top, len(self.fitted.classes))):
            further += [f"label_{rank}", f"confidence_{rank}"]
        further += [f"nearest_{rank + 1}" for rank in range(min(self.nearest, len(self.fitted.rows)))]
        optional = [name for name in ("example", "ask") if any(getattr(row, name) for row in rows)]

        texts, given = self.queries.texts, self.queries.columns
        header = ["text" if texts else "path", "label", "confidence", *optional, *further]
        for heading, _ in given:
            while word(heading) in map(word, header):
                heading = f"input_{heading}"
            header.append(heading)

        def cells(index: int, row: Row) -> list[object]:
            confidence = "" if row.confidence is None else f"{row.confidence:.4f}"
            first = [
                texts[index] if texts else row.path,
                joined(row.labels),
                confidence,
                *(getattr(row, name) for name in optional),
            ]
            return first + list(row.cells or [""] * len(further)) + [column[index] for _, column in given]

        write_csv(output, header, itertools.starmap(cells, enumerate(rows)))
        if examples := sum(bool(row.example) for row in rows):
            logger.info("%d input(s) are examples: the column `example` has their classes.", examples)
        bare = sum(not row.labels for row in rows)
        logger.info("Wrote %d rows to %s%s.", len(rows), output, f", {bare} without a label" * bool(bare))

    @functools.cached_property
    def _shown(self) -> dict[str, str]:
        """The examples' texts by their names, if they are a table's."""
        return dict(zip(self.examples.names, self.examples.texts, strict=False))


def text(label: object) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def joined(labels: Iterable[object]) -> str:
    return BETWEEN_LABELS.join(map(text, labels))
