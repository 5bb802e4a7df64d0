"""Each method's default config, with what all must share."""

import importlib
import re

from ml_collections import ConfigDict

from experiments.config_file import override
from fewshot_jax import sources
from fewshot_jax.config import base_config
from fewshot_jax.config.base import check_ranges
from fewshot_jax.config.build import build_learner
from fewshot_jax.data.regression import is_regression
from fewshot_jax.errors import UserError
from fewshot_jax.methods import METHODS
from fewshot_jax.study import Cell, Trial

_SHARED = ("model.filters", "train.tasks_per_batch", "task.queries")
_REFUSED = {
    "method.": "each method has options of its own, so train it with `fewshot train`",
    "train.steps": "use --steps",
    "pretrain.steps": "use --steps",
    "classes.batch": "it follows the size of an episode",
    "eval.tasks": "use --tasks",
    "train.seeds": "choose one with --config.seed",
    "task.variable": "give fixed ways and shots",
    "task.label_noise": "train each method with `fewshot train`",
}


def default_config(method: str) -> ConfigDict:
    return importlib.import_module(f"configs.{method}").get_config()


def classifiers() -> list[str]:
    return [method for method in METHODS if not is_regression(default_config(method).data.name)]


def shared_config(overrides: list[str]) -> ConfigDict:
    """Checks the overrides, and applies them to what every method starts from."""
    for key, remedy in _REFUSED.items():
        if any(re.match(rf"--?(no)?config\.{re.escape(key)}", each) for each in overrides):
            raise UserError(f"A leaderboard takes no config.{key.rstrip('.')}: {remedy}.")
    override(config := default_config("protonet"), overrides)
    check_ranges(config)
    return config


def trial(method: str, steps: int, tasks: int, split: str, overrides: list[str]) -> Trial:
    """A method that pretrains spends half of the `steps` on that. Every step has as many images."""
    config, base = default_config(method), base_config(method)
    config.update_from_flattened_dict({key: base[key] for key in _SHARED})
    config.pretrain.steps = (
        steps // 2 if config.pretrain.steps and not shared_config(overrides).pretrain.workdir else 0
    )
    own, config.train.steps = config.train.steps, steps - config.pretrain.steps
    config.train.checkpoint_every = max(1, round(config.train.checkpoint_every * config.train.steps / own))
    override(config, overrides)
    task = config.task
    config.classes.batch = max(4, task.ways * (task.shots + task.queries) // 2 * 2)

    config.data.update({key: ",".join(sources.parse_names(config.data[key])) for key in ("name", "test")})
    tested = sources.parse_names(
        config.data.test if config.data.test and split == "test" else config.data.name
    )
    if len(tested) != 1:
        raise UserError("A leaderboard tests on one dataset: name it with --config.data.test.")
    if is_regression(tested[0]):
        raise UserError(f"A leaderboard is for classification, but {tested[0]} is for regression.")
    tester = build_learner(config).for_testing()
    cell = Cell(tested[0], split, task.ways, task.shots, tester.head.name, tester.steps, task.queries, tasks)
    return Trial(method, config, (cell._replace(costs=True),))
