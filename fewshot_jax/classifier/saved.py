"""A classifier's file: safetensors, with a JSON description in its header. Reading it runs no code."""

import json
import os
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import atomic, user_path
from fewshot_jax.workdir.formats import FORMAT

_KEY = "fewshot_jax"


def write(path: str | os.PathLike[str], description: dict[str, Any], arrays: Any) -> None:
    named = {
        jax.tree_util.keystr(key): np.array(leaf, order="C")
        for key, leaf in jax.tree.leaves_with_path(arrays)
    }
    header = {_KEY: json.dumps({"format": FORMAT} | description)}
    try:
        with atomic(user_path(path)) as partial:
            partial.write_bytes(safetensors.numpy.save(named, header))
    except OSError as error:
        raise UserError(f"Cannot write {path} ({error.strerror}): choose another place.") from error


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description, and the arrays by their paths."""
    try:
        with safetensors.safe_open(user_path(path), "numpy") as file:
            description = json.loads((file.metadata() or {})[_KEY])
            if description["format"] <= FORMAT:
                return description, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} is not a whole saved classifier: check the path, or save it again."
        ) from error
    raise UserError(f"{path} was written by a newer fewshot-jax: upgrade to open it.")


def fill(shapes: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The tree that `write` stored, given its shapes."""

    def stored(key: jax.tree_util.KeyPath, like: jax.ShapeDtypeStruct) -> np.ndarray:
        name = jax.tree_util.keystr(key)
        # Format 1 has a solver's solution alone.
        array = np.array(True) if name.endswith(".converged") else arrays.get(name.replace(".solution", ""))
        array = arrays.get(name, array)
        if array is None or array.shape != like.shape:
            raise UserError(f"The saved classifier's {name} does not fit its model: fit it again.")
        return array

    return jax.tree.map_with_path(stored, shapes)
