"""Fetches a benchmark's published files."""

import urllib.parse
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import pooch

import fewshot_jax
from fewshot_jax.errors import UserError

_RETRIES = 2


def download(checksums: Mapping[str, str | None], folder: Path) -> list[Path]:
    """Returns the files at the URLs, fetching those that `folder` lacks."""
    paths = []
    for url, checksum in checksums.items():
        name = PurePosixPath(urllib.parse.urlsplit(url).path).name
        remedy = "try again, or get the data yourself and pass it as --source"
        try:
            files = pooch.create(
                folder, "", registry={name: checksum}, urls={name: url}, retry_if_failed=_RETRIES
            )
            paths.append(Path(files.fetch(name, downloader=_fetch)))
        except OSError as error:
            raise UserError(f"Cannot download {url} ({error}); {remedy}.") from error
        except ValueError as error:
            raise UserError(f"{url} has the wrong checksum and was discarded; {remedy}.") from error
    return paths


def _fetch(url: str, output: str, files: pooch.Pooch) -> None:
    """Some hosts refuse the default user agent, and a proxy may answer with a page in place of the file."""
    headers = {"User-Agent": f"fewshot-jax/{fewshot_jax.__version__}"}
    pooch.HTTPDownloader(progressbar=True, headers=headers, hooks={"response": _refuse_pages})(
        url, output, files
    )


def _refuse_pages(response: Any, **options: Any) -> None:
    if response.status_code == 200 and response.headers.get("Content-Type", "").startswith("text/html"):
        raise OSError("the answer is a web page")
