"""One HTML file with the inputs by predicted class, the least sure first, whose labels can be corrected."""

import base64
import collections
import contextlib
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jinja2

from fewshot_jax.classifier.fitted import Fitted
from fewshot_jax.data.encoding import Items, Preview
from fewshot_jax.errors import UserError

from ..outputs import writing
from .rows import Row, joined, text

_FEWEST_TILES = 3
_MOST_EXAMPLES = 5


class _Section(NamedTuple):
    label: str | None
    total: int
    shown: list[Row]
    examples: Sequence[str] = ()


def write(
    path: Path,
    fitted: Fitted,
    rows: Sequence[Row],
    findings: Sequence[str],
    queries: Items,
    support: Items | None,
) -> None:
    """Given the whole `support`, the page shows some of it, and its table starts with it all."""
    reader, sources = fitted.reader, (queries, support or Items((), ()))
    items = {name: item for each in sources for name, item in zip(each.names, each.items, strict=True)}
    examples = list(zip(fitted.support.names, fitted.support.labels, strict=True)) if support else []
    classes = list(map(text, fitted.classes.tolist()))
    examples_of, by_label = collections.defaultdict(list), collections.defaultdict(list)
    for example, labels in examples:
        for label in labels:
            examples_of[text(label)].append(example)
    asked = sorted((row for row in rows if row.ask), key=lambda row: row.ask or 0)
    for row in sorted((row for row in rows if not row.ask), key=lambda row: row.confidence or 0):
        by_label[joined(row.labels) or None].append(row)
    most = max(_FEWEST_TILES, reader.most_previews // max(1, len(by_label)))
    headings = sorted(filter(None, by_label)) if fitted.multilabel else classes
    sections = [
        _Section(each, len(by_label[each]), by_label[each][:most], examples_of[each or ""][:_MOST_EXAMPLES])
        for each in ([None, *headings] if None in by_label else headings)
    ]
    files = [file for each in sections for file in (*each.examples, *(row.path for row in each.shown))]
    files += [row.path for row in asked]

    def preview(name: str) -> Preview | None:
        with contextlib.suppress(UserError):
            return reader.preview(items[name])
        return None

    with ThreadPoolExecutor(4) as pool:
        previews = dict(zip(files, pool.map(preview, files), strict=True))

    source, script = (
        Path(__file__).with_suffix(x).read_text(encoding="utf-8") for x in (".html.jinja", ".js")
    )
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).generate(
        sections=sections,
        asked=asked,
        total=len(rows),
        findings=findings,
        previews=previews,
        kind=reader.encoding.kind,
        heading=reader.heading,
        classes=classes,
        examples=[(reader.cell(items[name]), joined(labels)) for name, labels in examples],
        multilabel=fitted.multilabel,
        cell=lambda name: reader.cell(items[name]),
        joined=joined,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with writing(path, "--report") as file:
        file.writelines(page)
