"""What every command shares: logging, and one line for a user's mistake."""

import logging
import sys
from collections.abc import Callable

from absl import app

from fewshot_jax.errors import UserError


def run(main: Callable[[list[str]], None]) -> None:
    """Parses the flags and calls `main`."""
    for package in ("fewshot_jax", "experiments", "data_prep"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(logging.StreamHandler())
        logger.propagate = False
    try:
        app.run(main)
    except UserError as error:
        sys.exit(f"error: {error}")
