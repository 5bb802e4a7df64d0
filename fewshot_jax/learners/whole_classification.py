"""Training a backbone as an ordinary classifier of all the training classes."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fewshot_jax.errors import UserError
from fewshot_jax.heads.prototypes import distances, unit
from fewshot_jax.learner import Learner, Report, Variables, Wrapper
from fewshot_jax.learners.adaptation import CENTRE, META
from fewshot_jax.learners.composed import RUNNING_RATE, Composed
from fewshot_jax.learners.modulation import Blend
from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.task import Examples, Task, score

CLASSIFIER, TEACHER = "classifier", "teacher"
_TEMPERATURE = 4.0
_TURNS = 4


@dataclasses.dataclass(frozen=True)
class WholeClassification(Wrapper[Composed]):
    """Gives `learner` another training objective, on the tasks of `Pairs`. It is tested as it is.

    Attributes:
        cosine: If above 0, logits are cosines times this (Chen et al., 2019), and not linear.
        rotation: The weight of telling how a copy of half the images was turned (Mangla et al., 2020).
        mixup: The weight of the loss on blends of two images, made after a random component.
        distil: The share of the loss that imitates the network of the stage before (Tian et al., 2020),
            which then is the teacher and not the start.
        clustering, hyperplane: The weights of the two penalties of Goldblum et al. (2020).
        centred: The classifier sees features less their batch's mean. With thousands of classes, Adam's steps
            along that mean would drown each class's rare examples.
        averaged: Classify each map's mean, and not all its positions.
        sources: How many classes each dataset has.
    """

    cosine: float = 0.0
    rotation: float = 0.0
    mixup: float = 0.0
    distil: float = 0.0
    clustering: float = 0.0
    hyperplane: float = 0.0
    centred: bool = True
    averaged: bool = False
    sources: tuple[int, ...] = (0,)

    def __post_init__(self) -> None:
        weights = (self.cosine, self.rotation, self.mixup, self.distil, self.clustering, self.hyperplane)
        if not (min(weights) >= 0 and self.distil <= 1):
            raise UserError("The weights under `classes` cannot be negative, nor classes.distil above 1.")
        if self.learner.fixed_body:
            raise UserError("This method keeps its backbone fixed: set train.objective to episodes.")

    def for_testing(self, *args: Any, **kwargs: Any) -> Learner:
        return self.learner.for_testing(*args, **kwargs)

    def init(self, key: jax.Array, task: Task) -> Variables:
        learner = self.learner
        if isinstance(learner.modulation, Blend):
            blend = dataclasses.replace(learner.modulation, sources=len(self.sources))
            learner = dataclasses.replace(learner, modulation=blend)
        variables = learner.init(key, task)
        outputs = learner.backbone.measure(variables["params"], task.support.inputs, None)[0]
        size, classes = self._flatten(outputs).shape[1], task.support.ways or 0
        kernel = nn.initializers.lecun_normal()(jax.random.fold_in(key, 2), (size, classes), outputs.dtype)
        classifier = {
            "kernel": kernel,
            "bias": 0 * kernel[0],
            "turns": jnp.zeros_like(kernel, shape=(size, _TURNS)),
        }
        variables["params"] |= {CLASSIFIER: classifier}
        return variables | ({TEACHER: self._network(variables["params"])} if self.distil else {})

    def inherit(self, variables: Variables, earlier: Variables) -> Variables:
        inherited = self.learner.inherit(variables, earlier)
        own, theirs = (each["params"].get(CLASSIFIER, {}).get("kernel") for each in (variables, earlier))
        if np.shape(own) == np.shape(theirs):
            inherited["params"][CLASSIFIER] = earlier["params"][CLASSIFIER]
        elif self.distil:
            raise UserError("The teacher is no classifier of these classes: distil from pretrain.steps.")
        return variables | {TEACHER: self._network(inherited["params"])} if self.distil else inherited

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        params, batch, (turn_key, mix_key) = variables["params"], task.pooled(), jax.random.split(key)
        loss: Any = 0.0
        if isinstance(blend := self.learner.modulation, Blend):
            source = jnp.searchsorted(np.cumsum(self.sources[:-1], dtype=int), batch.targets[0], "right")
            film, loss = blend.of_source(params[META]["modulation"], source, batch)
            params = params | blend.apply(film, self.learner.backbone.own(params))
        outputs, statistics = self.learner.backbone.measure(params, batch.inputs, None)
        features = self._flatten(outputs)
        logits = self._logits(params, features)
        metrics = score(logits, batch)

        loss += (1 - self.distil) * metrics["loss"]
        if self.distil:
            loss += self.distil * _imitation(logits, self._classify(variables[TEACHER], batch.inputs))
        if self.rotation:
            loss += self.rotation * self._turn_loss(params, task.support.inputs, turn_key)
        if self.mixup:
            place_key, share_key = jax.random.split(mix_key)
            place = jax.random.randint(
                place_key, (), int(not _can_mix(batch.inputs)), len(self.learner.backbone.names) + 1
            )
            share = jnp.median(jax.random.uniform(share_key, (3,), features.dtype))  # This is Beta(2, 2).
            loss += self.mixup * self.mixed_loss(params, batch, place, share)
        pairs = task.with_inputs(*jnp.split(features, 2))
        for weight, penalty in ((self.clustering, feature_spread), (self.hyperplane, hyperplane_variation)):
            loss += weight * penalty(pairs) if weight else 0

        measured = {STATISTICS: statistics, CENTRE: outputs.mean(axis=0).ravel()}
        state = {
            name: optax.incremental_update(value, variables[name], RUNNING_RATE)
            for name, value in measured.items()
            if jax.tree.leaves(variables.get(name))
        }
        return loss, Report(metrics, state)

    def mixed_loss(self, params: Tree, batch: Examples, place: Any, share: Any) -> jax.Array:
        """Each example keeps `share` of its values after `place` components; the rest is its neighbour's."""

        def blend(values: jax.Array, depth: int) -> jax.Array:
            return values + jnp.where(place == depth, 1 - share, 0) * (jnp.roll(values, 1, axis=0) - values)

        values = blend(batch.inputs, 0) if _can_mix(batch.inputs) else batch.inputs
        for depth, stretch in enumerate(self.learner.backbone.singly(), 1):
            values = blend(stretch.measure(params, values, None)[0], depth)
        logits = self._logits(params, self._flatten(values))
        neighbours = dataclasses.replace(batch, targets=jnp.roll(batch.targets, 1))
        return share * score(logits, batch)["loss"] + (1 - share) * score(logits, neighbours)["loss"]

    def _turn_loss(self, params: Tree, images: jax.Array, key: jax.Array) -> jax.Array:
        turns = jax.random.randint(key, (len(images),), 0, _TURNS)
        turned = jnp.stack([jnp.rot90(images, count, axes=(1, 2)) for count in range(_TURNS)])
        features = self._features(params, turned[turns, jnp.arange(len(images))])
        return score(features @ params[CLASSIFIER]["turns"], Examples(images, turns, ways=_TURNS))["loss"]

    def _network(self, params: Tree) -> Tree:
        return self.learner.backbone.own(params) | {CLASSIFIER: params[CLASSIFIER]}

    def _classify(self, params: Tree, images: jax.Array) -> jax.Array:
        return self._logits(params, self._features(params, images))

    def _features(self, params: Tree, images: jax.Array) -> jax.Array:
        return self._flatten(self.learner.backbone.measure(params, images, None)[0])

    def _flatten(self, outputs: jax.Array) -> jax.Array:
        maps = outputs.reshape(len(outputs), -1, outputs.shape[-1])
        return maps.mean(axis=1) if self.averaged else maps.reshape(len(maps), -1)

    def _logits(self, params: Tree, features: jax.Array) -> jax.Array:
        kernel, bias = params[CLASSIFIER]["kernel"], params[CLASSIFIER]["bias"]
        features = unit(features) if self.cosine else features
        features -= self.centred * features.mean(axis=0)
        return self.cosine * features @ unit(kernel.T).T if self.cosine else features @ kernel + bias


def _can_mix(inputs: jax.Array) -> bool:
    """The ids of tokens have nothing between them."""
    return jnp.issubdtype(inputs.dtype, jnp.floating)


def _imitation(logits: jax.Array, teachers: jax.Array) -> jax.Array:
    own, wanted = (jax.nn.log_softmax(each / _TEMPERATURE) for each in (logits, teachers))
    return _TEMPERATURE**2 * optax.losses.kl_divergence_with_log_targets(own, wanted).mean()


def feature_spread(pairs: Task) -> jax.Array:
    """The variance of features within the pairs over that between the pairs' means."""
    first, second = pairs.support.inputs, pairs.query.inputs
    return jnp.square((first - second) / 2).mean() / (((first + second) / 2).var(axis=0).mean() + 1e-12)


def hyperplane_variation(pairs: Task) -> jax.Array:
    """How much the direction between two classes depends on which of their examples give it."""

    def length(vectors: jax.Array) -> jax.Array:
        return distances(vectors, jnp.zeros_like(vectors[:1]), squared=False)[:, 0]

    a, b = (part.inputs - jnp.roll(part.inputs, 1, axis=0) for part in (pairs.support, pairs.query))
    differ = pairs.support.targets != jnp.roll(pairs.support.targets, 1)
    return (length(a - b) / (length(a) + length(b) + 1e-12)).sum(where=differ) / jnp.maximum(differ.sum(), 1)
