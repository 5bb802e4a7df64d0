"""Each method's config, with what all must share."""

import re

from fewshot_jax.config import base_config
from fewshot_jax.config.base import check_ranges
from fewshot_jax.config.build import build_learner, build_shape
from fewshot_jax.config.files import read_config
from fewshot_jax.config.fitting import fitted
from fewshot_jax.config.history import flat
from fewshot_jax.data import sources
from fewshot_jax.errors import UserError
from fewshot_jax.methods import METHODS
from fewshot_jax.runtime.paths import user_path
from fewshot_jax.study import Cell, Trial
from fewshot_jax.targets import Classes, Target

from ..config_file import overridden, override

_SHARED = re.compile(r"seed|(data|task)\..*|model\.(backbone|filters)|train\.(tasks_per_batch|seeds)")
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


def target_of(overrides: list[str]) -> Target:
    """Checks the overrides, and returns the target of the data that they name."""
    for key, remedy in _REFUSED.items():
        if any(each.startswith(key) for each in overridden(overrides)):
            raise UserError(f"A leaderboard takes no config.{key.rstrip('.')}: {remedy}.")
    override(config := base_config("protonet"), overrides)
    check_ranges(config)
    return sources.shared_format(config.data.name).target


def suited_methods(target: Target = Classes()) -> list[str]:  # noqa: B008
    """The built-in methods that can learn such targets."""

    def suits(method: str) -> bool:
        try:
            build_learner(read_config(method, target.preset)).require_target(target)
        except UserError:
            return False
        return True

    return list(filter(suits, METHODS))


def trial(entry: str, steps: int, tasks: int, split: str, overrides: list[str]) -> Trial:
    """A method that pretrains spends half of the `steps` on that. Every step has as many examples."""
    target = target_of(overrides)
    config, shared = read_config(entry, target.preset), flat(base_config("protonet", target.preset))
    own = {key: value for key, value in shared.items() if _SHARED.fullmatch(key) and config[key] != value}
    config.update_from_flattened_dict(own)
    override(config, overrides)
    config.pretrain.steps = steps // 2 if config.pretrain.steps and not config.pretrain.workdir else 0
    length, config.train.steps = config.train.steps, steps - config.pretrain.steps
    if "train.checkpoint_every" not in overridden(overrides):
        config.train.checkpoint_every = max(
            1, round(config.train.checkpoint_every * config.train.steps / length)
        )
    task, ways = config.task, build_shape(config, target).most_classes
    config.classes.batch = max(4, ways * (task.shots + task.queries) // 2 * 2)

    config.data.update({key: ",".join(sources.parse_names(config.data[key])) for key in ("name", "test")})
    tested = sources.parse_names(
        config.data.test if config.data.test and split == "test" else config.data.name
    )
    if len(tested) != 1:
        raise UserError("A leaderboard tests on one dataset: name it with --config.data.test.")
    tester = build_learner(fitted(config)).for_testing()
    cell = Cell(
        tested[0], split, ways, task.shots, tester.predictor_name, tester.inner_steps, task.queries, tasks
    )
    return Trial(name_of(entry), config, (cell._replace(costs=True),))


def name_of(entry: str) -> str:
    """What the report calls one of `--methods`."""
    return user_path(entry).name
