"""A config that remembers who set each key: a default, a preset, a config file or the user."""

import difflib
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from fewshot_jax.config.presets import Settings
from fewshot_jax.errors import UserError


class Origin(NamedTuple):
    """Where a key's value comes from."""

    context: Settings  # All the keys as they stood then, or none if it was assigned later.
    is_chosen: bool  # By a config file or the user, and not by a default or a preset that methods share.


class Section(ConfigDict):
    """A `ConfigDict` that records assignments to its keys."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        object.__setattr__(self, "_origins", {})
        super().__init__(*args, **kwargs)

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._origins:
            self._origins[key] = Origin({}, self._origins[key].is_chosen or value != self[key])
        super().__setitem__(key, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._origins.update(state["_origins"])


def apply(config: ConfigDict, settings: Settings, is_chosen: bool) -> None:
    """Sets the keys, and records that their values suit the config as it then stands."""
    config.update_from_flattened_dict(settings)
    record(config, settings, Origin(flat(config), is_chosen))


def record(config: ConfigDict, keys: Container[str], origin: Origin) -> None:
    for key, section, name in _tracked(config):
        if key in keys:
            section._origins[name] = origin


def origins(config: ConfigDict) -> dict[str, Origin]:
    """By dotted key. A plain `ConfigDict`, such as a stored one, has none."""
    return {
        key: section._origins[name] for key, section, name in _tracked(config) if name in section._origins
    }


def flat(config: ConfigDict) -> dict[str, Any]:
    """The values by dotted key."""
    return flatten_dict(config.to_dict(), sep=".")


def plain(settings: Settings) -> ConfigDict:
    """The inverse of `flat`, without origins."""
    return ConfigDict(unflatten_dict(dict(settings), sep="."))


def _tracked(config: ConfigDict, prefix: str = "") -> Iterator[tuple[str, Section, str]]:
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            yield from _tracked(value, f"{prefix}{name}.")
        elif isinstance(config, Section):
            yield prefix + name, config, name


def require_keys(config: ConfigDict, keys: Iterable[str]) -> None:
    known = list(flat(config))
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            remedy = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}."
            raise UserError(f"Unknown config key {key!r}: {remedy}")
