"""All that a run takes from its config, as values that can be compared."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

from fewshot_jax import heads
from fewshot_jax.config.build import BACKBONES, build_backbone, build_learner, build_shape, is_pretrained
from fewshot_jax.config.history import flat, plain
from fewshot_jax.data import Dataset, Format, sources
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.images.augment import Augmentation
from fewshot_jax.data.loading import TRANSFORMS, encoding_from_record
from fewshot_jax.data.sampling import EpisodeShape, Pairs
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.learner import Learner
from fewshot_jax.methods import Composed, WholeClassification
from fewshot_jax.nets import Backbone, hub
from fewshot_jax.runtime.parallel import Parallel
from fewshot_jax.targets.base import require_kind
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
            counts = tuple(len(each.class_names("train")) for each in datasets)
            learner = dataclasses.replace(learner, sources=counts)
        return Trainer(
            learner,
            self.optimizer.build(),
            Episodes(datasets, "train", self.shape),
            self.tasks_per_batch,
            self.augmentation,
            Parallel.create(self.batching),
        )


class Plan(NamedTuple):
    learner: Learner
    backbone: str
    names: str
    test_names: str
    format: Format
    shape: EpisodeShape  # Of validation and test episodes.
    start: str  # The run whose backbone this one starts from.
    pretraining: Stage | None
    training: Stage
    test_tasks: int
    seeds: range

    @classmethod
    def of(cls, config: ConfigDict, stand_in: Backbone | None = None, wanted: Format | None = None) -> Self:
        """`stand_in` takes the place of the config's backbone. Given a format, it looks at no data."""
        data, train, pretrain = config.data, config.train, config.pretrain
        require_choice("train.objective", train.objective, ("episodes", "classes"))
        wanted, learner = wanted or _format(config), build_learner(config, stand_in)
        wanted = wanted._replace(target=learner.target_for(wanted.target))
        learner.require_target(wanted.target)
        if not wanted.target.survives_transforms and (used := [key for key in TRANSFORMS if config[key]]):
            raise UserError(f"{used[0]} would not fit {wanted.target.kind}: unset it.")
        shape, by_classes = build_shape(config, wanted.target), train.objective == "classes"
        has_first_stage = bool(pretrain.steps) and not pretrain.workdir
        if by_classes or has_first_stage:
            require_kind(wanted.target, Pairs.targets, "Whole classification")
            if not isinstance(learner, Composed):
                raise UserError("Whole classification needs a method with a backbone and a head.")
        if isinstance(learner, Composed):
            _require_trained_parts(config, learner)
        return cls(
            learner,
            config.model.backbone,
            data.name,
            data.test,
            wanted,
            shape,
            pretrain.workdir,
            _pretraining(config, learner, shape) if has_first_stage else None,
            _stage(config, learner, shape),
            config.eval.tasks,
            range(config.seed, config.seed + train.seeds),
        )

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in (self.pretraining, self.training) if stage]


def _format(config: ConfigDict) -> Format:
    """The data's own, or the one that a pretrained network needs."""
    (encoding, target), backbone = sources.shared_format(config.data.name), config.model.backbone
    if is_pretrained(backbone):
        build_backbone(config)  # It says what else the name could have been.
        encoding = encoding_from_record(hub.encoding_record(backbone))
    elif backbone in BACKBONES and backbone not in encoding.backbones:
        raise UserError(
            f"{backbone} does not take these {encoding.kind}: use {' or '.join(encoding.backbones)}."
        )
    if unsuited := [key for key in TRANSFORMS if config[key] and key not in encoding.transforms]:
        raise UserError(f"{unsuited[0]} does not apply to {encoding.kind}: unset it.")
    return Format(encoding.resized(config.data.image_size), target)


def _require_trained_parts(config: ConfigDict, learner: Composed) -> None:
    if learner.head.centred and config.train.objective != "classes":
        raise UserError("Only whole classification measures this head's centre: set train.objective=classes.")
    is_trained = config.pretrain.steps or config.pretrain.workdir or is_pretrained(config.model.backbone)
    if learner.fixed_body and not is_trained:
        raise UserError("This method would keep a random backbone: set pretrain.steps or pretrain.workdir.")


def _stage(config: ConfigDict, learner: Any, shape: EpisodeShape, averaged: bool = False) -> Stage:
    train, options, frozen = config.train, config.classes.to_dict(), learner.frozen_params
    length = train.halve_every if train.decay == "halve" else train.decay_steps
    components = learner.backbone.names if train.backbone_rate and hasattr(learner, "backbone") else ()
    own_rates = tuple((name, train.backbone_rate) for name in components if name not in frozen)
    if train.objective == "classes":
        shape = Pairs(options.pop("batch"))
        learner = WholeClassification(learner, **options, averaged=averaged or learner.head.spatial)
    rate = LearningRate(train.learning_rate, train.decay, length)
    return Stage(
        learner,
        shape,
        Optimizer(train.optimizer, rate, train.weight_decay, frozen, own_rates),
        Schedule(train.steps, train.checkpoint_every, train.log_every, config.eval.validation_tasks),
        train.tasks_per_batch,
        Augmentation(**config.augment),
        train.batching,
    )


def _pretraining(config: ConfigDict, learner: Composed, shape: EpisodeShape) -> Stage:
    """It keeps running statistics, for whichever normalisation follows, and is validated by cosine."""
    stage, pretrain = plain(flat(config)), config.pretrain
    stage.classes.update(mixup=0.0, distil=0.0)
    stage.train.update(objective="classes", optimizer="adam", decay="cosine", decay_steps=pretrain.steps)
    stage.train.update(learning_rate=pretrain.learning_rate, weight_decay=pretrain.weight_decay)
    stage.train.steps = min(pretrain.steps, config.train.steps)
    tester = Composed(learner.backbone, heads.Cosine(10.0), norm="running")
    return _stage(stage, tester, shape, learner.head.spatial)
