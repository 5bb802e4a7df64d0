"""A pretrained network's files, from the Hugging Face Hub or from a folder."""

import contextlib
import json
import re
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import safetensors

from fewshot_jax.errors import UserError
from fewshot_jax.nets.hub.layouts import Tensors
from fewshot_jax.runtime.paths import user_path

WEIGHTS = "model.safetensors"
_PATIENCE = 60  # Seconds for the Hub's first answer.
# OWNER/MODEL[@REVISION]. A mistyped workdir is not sent to the Hub.
_HUB_NAME = re.compile(r"(?!runs/)(\w[\w.-]*/[\w.-]+)(?:@(.+))?")


class UnknownModel(UserError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name!r} is not a folder or a model on the Hugging Face Hub: check the name.")


class MissingFile(UserError):
    pass


@contextlib.contextmanager
def tensors_of(name: str) -> Iterator[Tensors]:
    path = path_of(name, WEIGHTS)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield Tensors(file.keys(), file.get_tensor)
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"{path} is damaged ({error}): delete it, and fetch it again.") from error
    except KeyError as error:
        raise UserError(f"{path} has no tensor {error}: it does not fit its config.json.") from error


def json_of(name: str, file: str) -> Any:
    path = path_of(name, file)
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error}): restore it.") from error


def optional_json(name: str, file: str) -> Any:
    """None if the model has no such file."""
    with contextlib.suppress(MissingFile):
        return json_of(name, file)
    return None


def path_of(name: str, file: str) -> Path:
    """A folder's file, or the Hub's. What has been downloaded once is used without asking the Hub again."""
    if (folder := user_path(name)).is_dir():
        if not (folder / file).is_file():
            raise MissingFile(
                f"{folder} has no {file}: give a folder of weights as the Hugging Face Hub has them."
            )
        return folder / file

    if not (match := _HUB_NAME.fullmatch(name)):
        raise UnknownModel(name)
    repository, revision = match.groups()
    import huggingface_hub as hub  # Only here, as it is slow to import.
    from huggingface_hub import errors

    absent = MissingFile(f"{name} has no {file} on the Hugging Face Hub: choose another model.")
    verbosity = hub.logging.get_verbosity()
    hub.logging.set_verbosity_error()  # Without a network it would warn of each of its retries.
    try:
        if isinstance(cached := hub.try_to_load_from_cache(repository, file, revision=revision), str):
            return Path(cached)
        if cached is not None:  # The Hub has said before that there is none.
            raise absent
        # Unlike a download, this does not wait and try again when there is no network.
        with contextlib.suppress(errors.RemoteEntryNotFoundError):  # The download notes that in the cache.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, file, revision=revision), timeout=_PATIENCE)
        return Path(hub.hf_hub_download(repository, file, revision=revision))
    except errors.GatedRepoError as error:
        raise UserError(
            f"{name} is gated: accept its terms on the Hub, and log in with `hf auth login`."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise absent from error
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise UnknownModel(name) from error
    except (OSError, RuntimeError, errors.HTTPError) as error:
        if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == HTTPStatus.NOT_FOUND:
            raise (UnknownModel(name) if file == "config.json" else absent) from error  # As a mirror says it.
        raise UserError(
            f"Cannot download {name}: check the name and the network, or give a folder of its files."
        ) from error
    finally:
        hub.logging.set_verbosity(verbosity)
