"""The config that every method shares, and the objects that it describes."""

import inspect
from typing import Any

import jax.numpy as jnp
import optax
from ml_collections import ConfigDict, config_dict

from fewshot_jax.data.sampling import EpisodeShape, Fixed, Variable
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.methods import METHODS, Composed
from fewshot_jax.nets import conv4

PRESETS = ("paper", "paper_5shot")

_LEAST = {
    "seed": 0,
    "model.filters": 1,
    "train.steps": 1,
    "train.tasks_per_batch": 1,
    "train.seeds": 1,
    "train.learning_rate": 0,
    "train.halve_every": 0,
    "train.checkpoint_every": 1,
    "train.log_every": 1,
    "eval.tasks": 2,
    "eval.validation_tasks": 2,
}
_MOST = 2**31 - 1


def base_config(method: str, preset: str = "") -> ConfigDict:
    """What all methods share: the bundled Omniglot or, with a preset, the paper's miniImageNet protocol."""
    require_choice("method", method, METHODS)
    config = ConfigDict()
    config.seed = 0
    config.method = ConfigDict({"name": method} | _method_options(method))
    config.data = ConfigDict({"name": "omniglot", "test": "", "image_size": config_dict.placeholder(int)})
    config.task = ConfigDict({"ways": 5, "shots": 1, "queries": 5, "variable": False} | vars(Variable()))
    config.augment = ConfigDict({"crop": False, "flip": False, "colour": False})
    config.model = ConfigDict({"filters": 32, "norm": "support", "dtype": "float32", "conv": "auto"})
    config.train = ConfigDict(
        {
            "steps": 2000,
            "tasks_per_batch": 4,
            "learning_rate": 3e-3,
            "halve_every": 1000,
            "checkpoint_every": 500,
            "log_every": 50,
            "seeds": 1,
            "batching": "auto",
        }
    )
    config.eval = ConfigDict({"tasks": 1000, "validation_tasks": 200})

    if preset:
        require_choice("preset", preset, PRESETS)
        shots = 5 if preset == "paper_5shot" else 1
        config.data.name = "mini_imagenet"
        config.task.update(shots=shots, queries=15)
        config.model.update(filters=64, norm="batch")
        config.train.update(
            steps=30_000, tasks_per_batch=2 if shots == 5 else 4, learning_rate=1e-3, halve_every=0
        )
        config.eval.tasks = 500
    return config.lock()


def check_ranges(config: ConfigDict) -> None:
    for key, least in _LEAST.items():
        if config[key] is None or not least <= config[key] <= _MOST:
            raise UserError(f"{key} is {config[key]}, but must be from {least} to {_MOST}.")


def build_learner(config: ConfigDict) -> Composed:
    options = config.method.to_dict()
    name = options.pop("name")
    require_choice("method", name, METHODS)
    if "adapts" in options:
        options["adapts"] = tuple(pattern.strip() for pattern in options["adapts"].split(","))
    paths, dtypes = {"auto": None, "tuned": True, "plain": False}, {"float32": None, "bfloat16": jnp.bfloat16}
    require_choice("model.conv", config.model.conv, paths)
    require_choice("model.dtype", config.model.dtype, dtypes)
    backbone = conv4(config.model.filters, tuned=paths[config.model.conv], dtype=dtypes[config.model.dtype])
    return METHODS[name](backbone, config.model.norm, **options)


def build_shape(config: ConfigDict) -> EpisodeShape:
    task = config.task
    if task.variable:
        return Variable(task.min_ways, task.max_ways, task.max_support, task.max_queries)
    return Fixed(task.ways, task.shots, task.queries)


def build_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    # The schedule ignores train.steps, so a run that is continued equals one that was longer from the start.
    rate, halve_every = config.train.learning_rate, config.train.halve_every
    return optax.adam(optax.exponential_decay(rate, halve_every, 0.5) if halve_every else rate)


def _method_options(method: str) -> dict[str, Any]:
    """A method's keyword arguments with their defaults, in forms that a command line can override."""

    def overridable(default: Any) -> Any:
        if default is None:
            return config_dict.placeholder(int)
        return ",".join(default) if isinstance(default, tuple) else default

    parameters = inspect.signature(METHODS[method]).parameters.values()
    return {each.name: overridable(each.default) for each in parameters if each.kind is each.KEYWORD_ONLY}
