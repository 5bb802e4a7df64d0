"""A page of thumbnails by predicted class, the least sure first. It is one file, with no script."""

import collections
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jinja2

from .outputs import writing

MOST_TILES = 3000  # Shared equally among the classes; about 15 MB.
_FEWEST_TILES = 3
_MOST_EXAMPLES = 5


class Row(NamedTuple):
    path: str
    label: str | None
    confidence: float | None  # None for an unreadable image.


class _Section(NamedTuple):
    label: str | None
    count: int  # type: ignore[assignment]
    shown: list[Row]
    examples: list[str]


def write(
    path: Path,
    classes: Sequence[str],
    rows: Sequence[Row],
    examples: Sequence[tuple[str, str]],
    findings: Sequence[str],
    thumbnail: Callable[[str], str | None],
) -> None:
    """`examples` are the support images' paths and labels."""
    by_label, examples_of = collections.defaultdict(list), collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: row.confidence or 0):
        by_label[row.label].append(row)
    for example, label in examples:
        examples_of[label].append(example)
    most = max(_FEWEST_TILES, MOST_TILES // len(by_label))
    labels = [None, *classes] if None in by_label else classes
    sections = [
        _Section(each, len(by_label[each]), by_label[each][:most], examples_of[each or ""][:_MOST_EXAMPLES])
        for each in labels
    ]
    files = [file for each in sections for file in (*each.examples, *(row.path for row in each.shown))]
    with ThreadPoolExecutor(4) as pool:
        thumbnails = dict(zip(files, pool.map(thumbnail, files), strict=True))

    source = Path(__file__).with_suffix(".html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    with writing(path, "--report") as file:
        file.writelines(
            page.generate(sections=sections, total=len(rows), findings=findings, thumbnails=thumbnails)
        )
