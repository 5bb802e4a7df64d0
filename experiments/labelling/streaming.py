"""Turns a stream of results into a table's rows, and keeps the finished ones if the command is stopped."""

import logging
import signal
from collections.abc import Callable, Iterable
from pathlib import Path

from fewshot_jax.errors import UserError

from .. import outputs

logger = logging.getLogger(__name__)


def collect[Result, Row](
    results: Iterable[Result | UserError],
    row: Callable[[int, Result | None], Row],
    write: Callable[[Path, list[Row]], None],
    output: Path,
) -> list[Row]:
    """`row` gets an input's place and its result, or None for one that cannot be read."""
    rows, read = list[Row](), 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for index, result in enumerate(results):
            if isinstance(result, UserError):
                logger.warning("%s", result)
                rows.append(row(index, None))
            else:
                rows.append(row(index, result))
                read += 1
    except KeyboardInterrupt:
        if rows:
            write(outputs.unfinished(output), rows)
        raise
    if not read:
        raise UserError(f"None of the {len(rows)} input(s) can be read, so {output} was not written.")
    return rows
