"""All that a run takes from its config, as values that can be compared. It opens no data.

A run reads its config only through its `Plan`. So a key acts exactly if another value gives another plan.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

from fewshot_jax import heads
from fewshot_jax.config.base import completed
from fewshot_jax.config.build import build_learner, build_shape, is_pretrained
from fewshot_jax.config.history import flat, origins, plain
from fewshot_jax.config.presets import Settings
from fewshot_jax.data import Dataset
from fewshot_jax.data.augment import Augmentation
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.regression import is_regression
from fewshot_jax.data.sampling import EpisodeShape, Pairs
from fewshot_jax.errors import UnknownChoice, UserError, require_choice
from fewshot_jax.learner import Learner
from fewshot_jax.methods import Composed, WholeClassification
from fewshot_jax.nets import Backbone
from fewshot_jax.parallel import Parallel
from fewshot_jax.training import Schedule, Trainer
from fewshot_jax.training.optimizer import LearningRate, Optimizer


class Stage(NamedTuple):
    """One run of the training loop."""

    learner: Learner
    shape: EpisodeShape
    optimizer: Optimizer
    schedule: Schedule
    tasks_per_batch: int
    augmentation: Augmentation
    batching: str

    def trainer(self, datasets: Sequence[Dataset]) -> Trainer:
        learner = self.learner
        if isinstance(learner, WholeClassification):
            sources = tuple(len(each.class_names("train")) for each in datasets)
            learner = dataclasses.replace(learner, sources=sources)
        return Trainer(
            learner,
            self.optimizer.build(),
            Episodes(datasets, "train", self.shape),
            self.tasks_per_batch,
            self.augmentation,
            Parallel.create(self.batching),
        )


class Plan(NamedTuple):
    learner: Composed
    backbone: str
    names: str
    test_names: str
    image_size: int | None
    shape: EpisodeShape  # Of validation and test episodes.
    start: str  # The run whose backbone this one starts from.
    pretraining: Stage | None
    training: Stage
    test_tasks: int
    seeds: range

    @classmethod
    def of(cls, config: ConfigDict, backbone: Backbone | None = None) -> Self:
        """With `backbone`, that stands in for the config's."""
        learner, data, train, pretrain = (
            build_learner(config, backbone),
            config.data,
            config.train,
            config.pretrain,
        )
        require_choice("train.objective", train.objective, ("episodes", "classes"))
        training = _stage(config, learner, train.objective == "classes", learner.head.spatial)
        if train.objective == "episodes" and learner.head.centred:
            raise UserError(
                "Only whole classification measures this head's centre: set train.objective=classes."
            )
        if learner.fixed_body and not (
            pretrain.steps or pretrain.workdir or is_pretrained(config.model.backbone)
        ):
            raise UserError(
                "This method would keep a random backbone: set pretrain.steps or pretrain.workdir."
            )
        return cls(
            learner,
            config.model.backbone,
            data.name,
            data.test,
            None if is_regression(data.name) else data.image_size,
            build_shape(config),
            pretrain.workdir,
            _pretraining(config, learner) if pretrain.steps and not pretrain.workdir else None,
            training,
            config.eval.tasks,
            range(config.seed, config.seed + train.seeds),
        )

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in (self.pretraining, self.training) if stage]


def is_idle(settings: Settings, key: str) -> bool:
    """Whether the key's value makes no difference to the run, given the other keys."""
    if key == "method.name":
        return False

    def plan(value: Any) -> Plan:
        return Plan.of(plain({**settings, key: value}))

    try:
        own = plan(settings[key])
        if key == "model.norm" and settings[key] != "running" and not own.learner.backbone.normalises:
            return True  # Only `running` still acts then: evaluation embeds each input once.
        try:
            return plan(_another(settings[key])) == own
        except UnknownChoice as error:
            return all(plan(choice) == own for choice in error.choices)
    except UserError:
        return False


def idle_choices(config: ConfigDict) -> list[str]:
    """The keys that a config file or the user set to no effect. A later change may leave a key idle too."""
    settings = flat(completed(config.to_dict()))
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
    keys = dict.fromkeys(["method.name", *theirs])
    differing = (key for key in keys if ours.get(key) != theirs[key])
    return next((key for key in differing if key not in ours or not is_idle(ours, key)), None)


def _another(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    return "?" if isinstance(value, str) else (value or 0) + 1


def _stage(config: ConfigDict, learner: Composed, by_classes: bool, averaged: bool) -> Stage:
    train, backbone, options = config.train, learner.backbone, config.classes.to_dict()
    batch = options.pop("batch")
    rate = LearningRate(
        train.learning_rate, train.decay, train.halve_every if train.decay == "halve" else train.decay_steps
    )
    frozen = backbone.names if learner.fixed_body else backbone.frozen
    trained = [name for name in backbone.names if name not in frozen]
    own_rates = tuple((name, train.backbone_rate) for name in trained if train.backbone_rate)
    return Stage(
        WholeClassification(learner, **options, averaged=averaged) if by_classes else learner,
        Pairs(batch) if by_classes else build_shape(config),
        Optimizer(train.optimizer, rate, train.weight_decay, frozen, own_rates),
        Schedule(train.steps, train.checkpoint_every, train.log_every, config.eval.validation_tasks),
        train.tasks_per_batch,
        Augmentation(**config.augment),
        train.batching,
    )


def _pretraining(config: ConfigDict, learner: Composed) -> Stage:
    """It keeps running statistics, for whichever normalisation follows, and is validated by cosine."""
    stage, pretrain = plain(flat(config)), config.pretrain
    stage.classes.update(mixup=0.0, distil=0.0)
    stage.train.update(optimizer="adam", decay="cosine", decay_steps=pretrain.steps)
    stage.train.update(learning_rate=pretrain.learning_rate, weight_decay=pretrain.weight_decay)
    stage.train.steps = min(pretrain.steps, config.train.steps)
    tester = Composed(learner.backbone, heads.Cosine(10.0), norm="running")
    return _stage(stage, tester, True, learner.head.spatial)
