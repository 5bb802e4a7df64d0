"""Keys that cannot act.

A run reads its config only through its `Plan`. So a key acts exactly if another value gives another plan.
"""

from collections.abc import Iterable
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config.fitting import fitted
from fewshot_jax.config.history import flat, origins, plain
from fewshot_jax.config.plan import Plan
from fewshot_jax.config.presets import Settings
from fewshot_jax.errors import UnknownChoice, UserError
from fewshot_jax.runtime.user_code import short


def is_idle(settings: Settings, key: str) -> bool:
    """Whether the key's value makes no difference to the run, given the other keys."""
    if key in ("method.name", "data.name"):
        return False

    def plan(value: Any) -> Plan:
        return Plan.of(plain({**settings, key: value}))

    try:
        own = plan(settings[key])
        backbone = getattr(own.learner, "backbone", None)
        if key == "model.norm" and settings[key] != "running" and backbone and not backbone.normalises:
            return True  # Only `running` still acts then: evaluation embeds each input once.
        try:
            return plan(_another(settings[key])) == own
        except UnknownChoice as error:
            return all(plan(choice) == own for choice in error.choices)
    except UserError:
        return False


def idle_choices(config: ConfigDict) -> list[str]:
    """The keys that a config file or the user set to no effect. A later change may leave a key idle too."""
    settings = flat(fitted(config))
    return [
        key
        for key, (context, is_chosen) in origins(config).items()
        if is_chosen and is_idle(settings, key) and (not context or is_idle(context, key))
    ]


def refuse_idle(keys: Iterable[str]) -> None:
    if names := ", ".join(keys):
        raise UserError(f"{names} cannot act under the other settings: leave that out, or change those.")


def first_difference(ours: Settings, theirs: Settings) -> str | None:
    """A key for which two configs give different runs. Nothing that `theirs` names is opened."""

    def value(settings: Settings, key: str) -> Any:
        return short(found) if isinstance(found := settings.get(key), str) else found

    keys = dict.fromkeys(["method.name", *theirs, *ours])
    differing = (key for key in keys if value(ours, key) != value(theirs, key))
    return next((key for key in differing if key not in ours or not is_idle(ours, key)), None)


def _another(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    return "?" if isinstance(value, str) else (value or 0) + 1
