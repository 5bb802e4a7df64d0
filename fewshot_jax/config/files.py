"""Finds and reads config files."""

import functools
import inspect
import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config.base import base_config
from fewshot_jax.errors import UserError
from fewshot_jax.heads import Head
from fewshot_jax.learner import Learner
from fewshot_jax.runtime import user_code
from fewshot_jax.runtime.paths import user_path

# An installed package holds its configs. A checkout has them beside it.
PACKAGED = next(filter(Path.is_dir, (folder / "configs" for folder in Path(__file__).parents[1:3])))


def read_config(name: str, default_preset: str = "") -> ConfigDict:
    """The config of `METHOD[:PRESET]`, of `FILE.py[:PRESET]`, or of your own `FILE.py:NAME[:PRESET]`.

    `configs/METHOD.py` is the packaged file, unless the working directory has its own. A method that is named
    without a preset gets `default_preset`.
    """
    stem, suffix, rest = name.partition(".py:")
    file, preset = (
        (f"{stem}.py", rest) if suffix else (name, "") if name.endswith(".py") else name.partition(":")[::2]
    )
    path, (attribute, _, own_preset) = user_path(file), preset.partition(":")
    is_own = path.suffix == ".py" and path.is_file() and path.absolute().parent != PACKAGED
    names = vars(user_code.run_file(path)) if is_own else packaged(file)
    if is_own and attribute in names and ("get_config" not in names or _is_part(names[attribute])):
        return base_config(f"{file}:{attribute}", own_preset or default_preset)
    preset = preset or ("" if is_own else default_preset)
    if (get_config := names.get("get_config")) is None:
        raise UserError(
            f"{path} defines no {preset or 'get_config'}: give a config file, or a method as FILE.py:NAME."
        )
    if preset and not inspect.signature(get_config).parameters:
        raise UserError(f"{path} has no presets: leave out :{preset}.")
    return get_config(preset) if preset else get_config()


@functools.cache
def packaged(name: str) -> dict[str, Any]:
    """The globals of a packaged config, named as `METHOD` or `configs/METHOD.py`."""
    path, stems = Path(name), sorted(file.stem for file in PACKAGED.glob("[!_]*.py"))
    if path.stem not in stems or (path.parent.name != "configs" and name != path.stem):
        raise UserError(
            f"There is no config file {name}: use configs/NAME.py with one of {', '.join(stems)}."
        )
    return runpy.run_path(str(PACKAGED / f"{path.stem}.py"))


def _is_part(found: Any) -> bool:
    return issubclass(found if isinstance(found, type) else type(found), Head | Learner)
