"""Fetches a benchmark's published files."""

import urllib.parse
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import pooch

from fewshot_jax.errors import UserError


def download(checksums: Mapping[str, str | None], folder: Path) -> list[Path]:
    """Returns the files at the URLs, fetching those that `folder` lacks."""
    paths = []
    for url, checksum in checksums.items():
        name = PurePosixPath(urllib.parse.urlsplit(url).path).name
        remedy = "try again, or get the data yourself and pass it as --source"
        try:
            paths.append(Path(pooch.retrieve(url, checksum, name, folder, progressbar=True)))
        except OSError as error:
            raise UserError(f"Cannot download {url} ({error}); {remedy}.") from error
        except ValueError as error:
            raise UserError(f"{url} has the wrong checksum and was discarded; {remedy}.") from error
    return paths
