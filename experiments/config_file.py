"""Reads `--config=FILE[:PRESET]` and its `--config.KEY=VALUE` overrides."""

import re

from absl import flags
from ml_collections import ConfigDict, config_flags

from fewshot_jax.config import history
from fewshot_jax.config.files import read_config
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.methods import EVERY_METHOD


def load_config(argument: str, overrides: list[str]) -> ConfigDict:
    config = read_config(argument)
    method = config.method.name
    override(config, overrides)
    if (other := config.method.name) != method:  # It would keep the first method's options.
        require_choice("method", other, EVERY_METHOD)
        raise UserError(f"method.name cannot be overridden: start from --config=configs/{other}.py.")
    return config


def override(config: ConfigDict, overrides: list[str]) -> None:
    history.require_keys(config, overridden(overrides))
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
