"""The config that every method shares."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict, config_dict

from fewshot_jax import methods
from fewshot_jax.config import history
from fewshot_jax.config.history import Section
from fewshot_jax.config.presets import PRESETS, Settings
from fewshot_jax.data.sampling import Variable
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.runtime import user_code

_OBJECTIVES = ("cosine", "rotation", "mixup", "distil", "clustering", "hyperplane")
_LEAST = {
    "seed": 0,
    "model.filters": 1,
    "model.pools": 0,
    "pretrain.steps": 0,
    "pretrain.learning_rate": 0,
    "pretrain.weight_decay": 0,
    "train.weight_decay": 0,
    "train.steps": 1,
    "train.tasks_per_batch": 1,
    "train.seeds": 1,
    "train.learning_rate": 0,
    "train.backbone_rate": 0,
    "train.halve_every": 0,
    "train.decay_steps": 1,
    "train.checkpoint_every": 1,
    "train.log_every": 1,
    "eval.tasks": 2,
    "eval.validation_tasks": 2,
}
_MOST = 2**31 - 1


def regression_config(method: str, preset: str, settings: Settings) -> ConfigDict:
    """For a method that cannot classify, and so has no preset but `sinusoid`."""
    require_choice("preset", preset or "sinusoid", ["sinusoid"])
    return base_config(method, "sinusoid", sinusoid=settings)


def application_config(method: str, preset: str, settings: Settings, **presets: Settings) -> ConfigDict:
    """For a method that takes none of the shared presets. Its own `presets` build on its `settings`."""
    if preset:
        require_choice("preset", preset, presets)
    return base_config(method, default={**settings, **presets.get(preset, {})})


def base_config(method: str, preset: str = "", /, **own: Settings) -> ConfigDict:
    """What all methods share: the bundled Omniglot or, with a preset, another protocol.

    `own` has the method's settings for each preset, and under `default` those for none. A preset named
    `A_B` builds on `A`. `method` is a built-in one, or your own as `FILE.py:NAME`.
    """
    method = user_code.absolute(method) if user_code.names_code(method) else method
    config = _defaults(_method_options(method) | {"name": method})
    if preset:
        require_choice("preset", preset, [name for name in PRESETS | own if name != "default"])
    for name in dict.fromkeys((preset.split("_")[0], preset)) if preset else ["default"]:
        history.apply(config, PRESETS.get(name, {}), is_chosen=False)
        history.apply(config, own.get(name, {}), is_chosen=True)
    return config


def _defaults(method: Settings) -> ConfigDict:
    config = Section()
    config.seed = 0
    config.method = Section(dict(method))
    config.data = Section({"name": "omniglot", "test": "", "image_size": config_dict.placeholder(int)})
    config.task = Section(
        {"ways": 5, "shots": 1, "queries": 5, "label_noise": 0.0, "variable": False} | vars(Variable())
    )
    config.augment = Section({"crop": False, "flip": False, "colour": False})
    config.model = Section(
        {
            "backbone": "conv4",
            "filters": 32,
            "blocks": 1,
            "norm": "support",
            "dtype": "float32",
            "conv": "auto",
            "pools": 4,
            "mirror": False,
        }
    )
    config.pretrain = Section({"steps": 0, "learning_rate": 1e-2, "weight_decay": 0.0, "workdir": ""})
    config.classes = Section({"batch": 30, "centred": True} | dict.fromkeys(_OBJECTIVES, 0.0))
    config.train = Section(
        {
            "steps": 2000,
            "tasks_per_batch": 4,
            "objective": "episodes",
            "optimizer": "adam",
            "weight_decay": 0.0,
            "learning_rate": 3e-3,
            "backbone_rate": 0.0,
            "decay": "halve",
            "halve_every": 1000,
            "decay_steps": 2000,
            "checkpoint_every": 500,
            "log_every": 50,
            "seeds": 1,
            "batching": "auto",
        }
    )
    config.eval = Section({"tasks": 1000, "validation_tasks": 200})

    config.lock()
    history.apply(config, history.flat(config), is_chosen=False)
    return config


def completed(stored: Mapping[str, Any]) -> ConfigDict:
    """A stored config, with defaults for the keys that it does not have. It runs no file that it names."""
    name = stored["method"]["name"]
    defaults = _defaults({} if user_code.names_code(name) else _method_options(name)).to_dict()
    return ConfigDict(unflatten_dict(flatten_dict(defaults) | flatten_dict(dict(stored))))


def check_ranges(config: ConfigDict) -> None:
    for key, least in _LEAST.items():
        if config[key] is None or not least <= config[key] <= _MOST:
            raise UserError(f"{key} is {config[key]}, but must be from {least} to {_MOST}.")
    has_teacher = config.pretrain.steps or config.pretrain.workdir
    if config.train.objective == "classes" and config.classes.distil and not has_teacher:
        raise UserError("classes.distil needs a teacher: set pretrain.steps or pretrain.workdir.")
    if config.model.pools > 4:
        raise UserError(f"model.pools is {config.model.pools}, but conv4 has only 4 blocks.")
    if not 0 <= config.task.label_noise <= 1:
        raise UserError(f"task.label_noise is {config.task.label_noise}, but must be from 0 to 1.")


def _method_options(method: str) -> dict[str, Any]:
    """A method's keyword arguments with their defaults, in forms that a command line can override."""

    def overridable(parameter: inspect.Parameter) -> Any:
        if (default := parameter.default) is None:
            kinds = (
                kind
                for kind in (str, float, bool)
                if re.search(rf"\b{kind.__name__}\b", str(parameter.annotation))
            )
            return config_dict.placeholder(next(kinds, int))
        return ",".join(default) if isinstance(default, tuple) else default

    parameters = inspect.signature(methods.find(method)).parameters.values()
    return {
        each.name: overridable(each)
        for each in parameters
        if each.kind is each.KEYWORD_ONLY and _is_plain(each.default)
    }


def _is_plain(default: Any) -> bool:
    if isinstance(default, tuple):
        return all(isinstance(each, str) for each in default)
    return isinstance(default, bool | int | float | str | None)
