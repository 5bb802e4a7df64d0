"""Reads `--config=FILE[:PRESET]` and its `--config.KEY=VALUE` overrides."""

import difflib
import importlib.resources
import inspect
import re
import runpy
from pathlib import Path

from absl import flags
from ml_collections import ConfigDict, config_flags

from fewshot_jax.config import history
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.methods import METHODS


def load_config(argument: str, overrides: list[str]) -> ConfigDict:
    name, _, preset = argument.partition(".py:")
    path = _find(Path(f"{name}.py" if argument != name else name))
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise UserError(f"{path} is not a config file: it must define get_config().")
    if preset and not inspect.signature(get_config).parameters:
        raise UserError(f"{path} has no presets: leave out :{preset}.")
    config = get_config(preset) if preset else get_config()
    method = config.method.name
    override(config, overrides)
    if (other := config.method.name) != method:  # It would keep the first method's options.
        require_choice("method", other, METHODS)
        raise UserError(f"method.name cannot be overridden: start from --config=configs/{other}.py.")
    return config


def _find(path: Path) -> Path:
    """`configs/NAME.py` is the packaged one unless the working directory has its own."""
    if path.is_file() and path.suffix == ".py":
        return path
    packaged = Path(str(importlib.resources.files("configs")))
    if path.parent == Path("configs") and (packaged / path.name).is_file():
        return packaged / path.name
    names = sorted(file.stem for file in packaged.glob("[!_]*.py"))
    raise UserError(f"There is no config file {path}: use configs/NAME.py with one of {', '.join(names)}.")


def override(config: ConfigDict, overrides: list[str]) -> None:
    keys = list(history.flat(config))
    for key in overridden(overrides):
        if key not in keys:
            close = difflib.get_close_matches(key, keys, n=1)
            remedy = f"did you mean {close[0]}?" if close else f"choose from {', '.join(keys)}."
            raise UserError(f"Unknown config key {key!r}: {remedy}")
    values, argv = flags.FlagValues(), ["", *overrides]
    config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
    try:
        rest = values(argv)[1:]
    except flags.Error as error:
        raise UserError(f"{error} (see --help)") from error
    if rest:
        raise UserError(f"{rest[0]!r} is not a flag: write --name=value (see --help).")
    history.record(config, overridden(overrides), history.Origin({}, is_chosen=True))


def overridden(overrides: list[str]) -> list[str]:
    """The keys that the flags name."""
    return [match[1] for each in overrides if (match := re.match(r"--?(?:no)?config\.([^=]*)", each))]
