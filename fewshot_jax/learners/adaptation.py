"""How a `Composed` learner adapts to one task."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from fewshot_jax.inner import LearnedLoss, View
from fewshot_jax.inner.loop import Descent, Hyper, Problem
from fewshot_jax.learner import Variables
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.nets.weights import overlay, select
from fewshot_jax.task import Examples, Metrics, Task, score

if TYPE_CHECKING:
    from fewshot_jax.learners.composed import Composed

META = "meta"  # Among the parameters, those of the update, the inner loss and the modulation.
CENTRE = "centre"  # Among the variables, the mean training feature, for a head that needs it.


class Adapted(NamedTuple):
    """All that is needed to answer one task's queries."""

    params: Tree
    statistics: Tree
    head: Any
    present: jax.Array | None  # bool [ways]


class _Context(NamedTuple):
    """What stays fixed during the steps. A meta-gradient may stop or perturb it, so it is always passed."""

    params: Tree
    stored: Tree  # statistics
    support: Examples  # after the frozen components
    film: jax.Array | None


class Adaptation:
    """Runs what no step changes, and states the inner `problem`. `finish` takes its solution."""

    def __init__(self, learner: Composed, variables: Variables, support: Examples, key: jax.Array) -> None:
        self._learner, self._key, (frozen, self._adapting) = learner, key, learner.split_backbone()
        head_key, self._view_key = jax.random.split(key)
        meta, body = variables["params"].get(META, {}), learner.backbone.own(variables["params"])
        film = learner.modulation.generate(meta["modulation"], body, support) if learner.modulation else None
        embedded, self._statistics = self._forward(frozen, body, variables[STATISTICS], support)
        context = _Context(body, variables[STATISTICS], support.with_inputs(embedded), film)

        # The compiler drops this pass, and the one in `finish`, where nothing uses its results.
        self._before = self._features({}, context, context.support)[1]
        head = {"centre": variables[CENTRE]} if learner.head.centred else variables["params"]["head"]
        context = context._replace(params=body | {"head": learner.head.start(head, self._before, head_key)})
        hyper = Hyper(meta.get("update", {}), meta.get("loss", {}))
        self.problem = Problem(select(context.params, learner.adapts), hyper, context, self._inner_loss)

    def finish(self, descent: Descent) -> tuple[Adapted, Examples]:
        """The predictor after these steps, and the support features that its head was fitted to."""
        learner, context = self._learner, self.problem.context
        params, features, measured = self._features(descent.weights, context, context.support)
        if learner.steps and learner.fit_before:
            features = self._before if descent.extras is None else descent.extras
        statistics = {} if learner.transductive else self._statistics | measured
        head, present = learner.head.fit(params["head"], features), features.target.present(features)
        return Adapted(params, statistics, head, present), features

    def score(self, query: Examples, descent: Descent) -> Metrics:
        """The queries' metrics after these steps. Their `loss` is what training minimises."""
        (adapted, support), head = self.finish(descent), self._learner.head
        queries = query.with_inputs(head.read(self._learner.features(adapted, query.inputs, query.mask)))
        outputs, key = self._learner.outputs(adapted, queries.inputs), jax.random.fold_in(self._key, 2)
        loss = head.objective(adapted.params["head"], Task(support, queries), outputs, key)
        return score(outputs, query) | {"loss": loss}

    def _inner_loss(self, weights: Tree, hyper: Any, context: _Context, index: Any) -> tuple[jax.Array, Any]:
        learner, support = self._learner, context.support
        shown, scored = learner.view(support, jax.random.fold_in(self._view_key, index))
        params, features, measured = self._features(weights, context, shown)
        head = learner.head.fit(params["head"], features)
        adapted = Adapted(params, measured, head, support.target.present(support))
        if scored is not None:
            maps = learner.features(adapted, scored.inputs, scored.mask, self._adapting)
            features = scored.with_inputs(learner.head.read(maps))
        loss = (
            learner.inner_loss.bind(hyper)
            if isinstance(learner.inner_loss, LearnedLoss)
            else learner.inner_loss
        )
        return loss(
            features, learner.outputs(adapted, features.inputs)
        ), features if learner.view == View() else None

    def _features(self, weights: Tree, context: _Context, examples: Examples) -> tuple[Tree, Examples, Tree]:
        """All the parameters under these weights, the examples' features, and the statistics used."""
        learner, params = self._learner, overlay(weights, context.params)
        if learner.modulation and context.film is not None:
            params |= learner.modulation.apply(context.film, learner.backbone.own(params))
        outputs, measured = self._forward(self._adapting, params, context.stored, examples)
        return params, examples.with_inputs(learner.head.read(outputs)), measured

    def _forward(
        self, part: Backbone, params: Tree, stored: Tree, examples: Examples
    ) -> tuple[jax.Array, Tree]:
        if self._learner.norm == "running":
            return part.apply(params, stored, examples.inputs), stored
        return part.measure(params, examples.inputs, examples.mask)
