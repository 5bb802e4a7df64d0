"""A learner composed of a backbone, a head and an inner loop."""

import dataclasses
import fnmatch
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fewshot_jax import heads
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.inner import SGD, InnerLoop, InnerLoss, LearnedLoss, View, prediction_error, unrolled
from fewshot_jax.inner.loop import Descent, Hyper, Problem, Sizes
from fewshot_jax.learner import Embedding, Learner, Report, Variables
from fewshot_jax.methods.modulation import Modulation
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.task import ABSENT_LOGIT, Examples, Metrics, Task, score
from fewshot_jax.weights import overlay, select

NORMS = ("support", "running", "batch")
META = "meta"  # Among the parameters, those of the update, the inner loss and the modulation.
META_GRADIENT = "meta_gradient"  # Among the variables, the estimator's state.
_NO_STEPS = InnerLoop(0, SGD(0))
_WHOLE_SUPPORT = View()
_RUNNING_RATE = 0.1


class Adapted(NamedTuple):
    params: Tree
    statistics: Tree
    head: Any
    present: jax.Array | None  # bool [ways]


class _Context(NamedTuple):
    """What stays fixed during one task's steps."""

    params: Tree
    stored: Tree  # statistics
    support: Examples  # after the frozen components
    film: jax.Array | None


@dataclasses.dataclass(frozen=True)
class Composed(Learner):
    """Takes gradient steps on the support set, then fits the head.

    Attributes:
        adapts: What the steps change: components (`penult`, `head`) or patterns over parameter paths
            (`*/scale`). Components ahead of all these run once per task, not once per step.
        norm: What normalises the queries: the `support` set's statistics, `running` ones stored in
            training, or their own `batch`, which is transductive.
        fit_before: Fit the head to the support features from before the steps, not after.
        test_steps: The steps in validation and testing, if not as many as in training.
        view: What each step sees of the support set.
        modulation: Conditions the backbone on the support set, before and during the steps.
    """

    backbone: Backbone
    head: heads.Head
    adapts: tuple[str, ...] = ()
    inner: InnerLoop = _NO_STEPS
    inner_loss: InnerLoss | LearnedLoss = prediction_error
    norm: str = "support"
    fit_before: bool = False
    test_steps: int | None = None
    view: View = _WHOLE_SUPPORT
    modulation: Modulation | None = None

    def __post_init__(self) -> None:
        require_choice("normalisation", self.norm, NORMS)
        if min(self.inner.steps, self.test_steps or 0) < 0:
            raise UserError("The number of inner steps cannot be negative.")
        if self.norm == "running" and self.inner.meta_gradient.perturbs_params:
            raise UserError("Running statistics would not follow perturbed weights: normalise by `support`.")

    @property
    def transductive(self) -> bool:
        return self.norm == "batch"

    @property
    def steps(self) -> int:
        return self.inner.steps if self.adapts else 0

    def init(self, key: jax.Array, task: Task) -> Variables:
        body_key, head_key = jax.random.split(key)
        body, statistics, outputs = self.backbone.init(body_key, task.support.inputs)
        features = task.support.with_inputs(_flatten(outputs))
        params = body | {"head": self.head.init(head_key, features)}

        ways = features.ways if self.head.per_label or features.ways is None else 1
        head = self.head.start(params["head"], ways)
        started = body | {
            "head": self.head.condition(head, lambda: dataclasses.replace(features, ways=ways), key)
        }
        for pattern in self.adapts:
            if not select(started, (pattern,)):
                raise UserError(f"'{pattern}' matches no parameter; paths start with {', '.join(params)}.")

        weights = select(started, self.adapts)
        update_key, loss_key, modulation_key = jax.random.split(jax.random.fold_in(key, 1), 3)
        meta = {
            "update": self.inner.update.init(update_key, weights) if self.adapts else {},
            "loss": self.inner_loss.init(loss_key) if isinstance(self.inner_loss, LearnedLoss) else {},
            "modulation": self.modulation.init(modulation_key, body, task.support) if self.modulation else {},
        }
        fixed = _size((params, meta["modulation"])) - _size(
            select(params, self.adapts + self.backbone.frozen)
        )
        carried = _size(self.inner.update.start(meta["update"], weights)) if self.adapts else 0
        state = self.inner.meta_gradient.init(
            Sizes(_size(meta["update"]), _size(meta["loss"]), fixed, carried)
        )
        return {
            "params": params | ({META: meta} if _size(meta) else {}),
            STATISTICS: statistics if self.norm == "running" else {},
        } | ({META_GRADIENT: state} if state else {})

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        problem, finish = self._pose(variables, support, key)
        return finish(self.inner.meta_gradient.descend(self.inner, problem) if self.steps else Descent({}))

    def predict(self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        features = self.features(adapted, inputs, mask)
        return self._outputs(adapted.head, _flatten(features), adapted.present)

    def features(
        self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None, part: Backbone | None = None
    ) -> jax.Array:
        """What the backbone, or a stretch of it, makes of queries."""
        if self.transductive:
            return (part or self.backbone).measure(adapted.params, inputs, mask)[0]
        return (part or self.backbone).apply(adapted.params, adapted.statistics, inputs)

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        if self.norm != "running":
            return self._meta_loss(variables, task, key)
        # The whole task's statistics stand in for the stored ones and, like them, stay fixed during
        # the steps. So the inner loop is the same in training and in testing.
        params, (frozen, adapting), whole = variables["params"], self._split(), task.pooled()
        embedded, statistics = frozen.measure(params, whole.inputs, whole.mask)
        statistics |= adapting.measure(params, embedded, whole.mask)[1]
        task = task.with_inputs(*jnp.split(embedded, [len(task.support.inputs)]))
        rest = dataclasses.replace(self, backbone=adapting)
        loss, report = rest._meta_loss(variables | {STATISTICS: statistics}, task, key)
        stored = optax.incremental_update(statistics, variables[STATISTICS], _RUNNING_RATE)
        return loss, Report(report.metrics, report.state | {STATISTICS: stored})

    def for_testing(self, predictor: str | None = None, steps: int | None = None) -> "Composed":
        """The learner with `steps` inner steps, or with an untrained head in place of its own and none."""
        if predictor not in (None, self.head.name):
            if predictor not in heads.UNTRAINED:
                raise UserError(f"This model has no {predictor} head: use {' or '.join(heads.UNTRAINED)}.")
            if steps:
                raise UserError(f"The {predictor} predictor takes no inner steps on this model.")
            return dataclasses.replace(self, head=heads.UNTRAINED[predictor], adapts=())
        if steps is None:
            steps = self.inner.steps if self.test_steps is None else self.test_steps
        elif steps and not self.adapts:
            raise UserError("This method takes no inner steps.")
        inner = dataclasses.replace(self.inner, steps=steps)
        return dataclasses.replace(self, head=self.head.for_testing(), inner=inner, test_steps=None)

    def inductive(self) -> "Composed":
        """The same learner, but normalising by the support set if it would be transductive."""
        return dataclasses.replace(self, norm="support") if self.transductive else self

    def split_embedding(self) -> tuple[Embedding, Learner] | None:
        frozen, adapting = self._split()
        if self.norm != "running" or not frozen.components:
            return None  # Features depend on the episode.
        return _Frozen(frozen), dataclasses.replace(self, backbone=adapting)

    def _meta_loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        estimator = self.inner.meta_gradient if self.steps else unrolled
        support, query = task.pooled() if estimator.pools_queries else task.support, task.query
        adapt_key, key = jax.random.split(key)

        def pose(params: Tree) -> tuple[Problem, Callable[[Descent], Metrics]]:
            problem, finish = self._pose(
                variables | {"params": variables["params"] | params}, support, adapt_key
            )

            def score_queries(descent: Descent) -> Metrics:
                adapted = finish(descent)
                metrics = score(self.predict(adapted, query.inputs, query.mask), query)
                penalty = self.head.penalty(problem.context.params["head"], adapted.params["head"], support)
                return metrics | {"loss": metrics["loss"] + penalty}

            return problem, score_queries

        if not self.steps:
            metrics = pose(variables["params"])[1](Descent({}))
            return metrics["loss"], Report(metrics, {})
        state = variables.get(META_GRADIENT, {})
        trained = {
            name: tree for name, tree in variables["params"].items() if name not in self.backbone.frozen
        }
        loss, report = estimator.loss(self.inner, pose, trained, state, key)
        return loss, Report(report.metrics, {META_GRADIENT: report.state} if state else {})

    def _pose(
        self, variables: Variables, support: Examples, key: jax.Array
    ) -> tuple[Problem, Callable[[Descent], Adapted]]:
        """The inner problem, and what makes a predictor of its solution."""
        meta = variables["params"].get(META, {})
        body = {name: variables["params"][name] for name in self.backbone.names}
        film = self.modulation.generate(meta["modulation"], body, support) if self.modulation else None
        frozen, adapting = self._split()
        embedded, statistics = self._run(frozen, body, variables[STATISTICS], support)
        context = _Context(body, variables[STATISTICS], support.with_inputs(embedded), film)
        head_key, view_key = jax.random.split(key)

        def run(weights: Tree, context: _Context, examples: Examples) -> tuple[Tree, Examples, Tree]:
            params = overlay(weights, context.params)
            if self.modulation and context.film is not None:
                params |= self.modulation.apply(context.film, {name: params[name] for name in body})
            outputs, measured = self._run(adapting, params, context.stored, examples)
            return params, examples.with_inputs(_flatten(outputs)), measured

        def inner_loss(weights: Tree, hyper: Any, context: _Context, index: Any) -> tuple[jax.Array, Any]:
            shown, scored = self.view(context.support, jax.random.fold_in(view_key, index))
            params, features, measured = run(weights, context, shown)
            head = self.head.fit(params["head"], features)
            if scored is not None:
                outputs = self.features(
                    Adapted(params, measured, head, None), scored.inputs, scored.mask, adapting
                )
                features = scored.with_inputs(_flatten(outputs))
            outputs = self._outputs(head, features.inputs, _present(context.support))
            loss = (
                self.inner_loss.bind(hyper) if isinstance(self.inner_loss, LearnedLoss) else self.inner_loss
            )
            return loss(features, outputs), features if self.view == _WHOLE_SUPPORT else None

        def features_before() -> Examples:
            return run({}, context, context.support)[1]

        def finish(descent: Descent) -> Adapted:
            # The compiler drops this pass when neither its features nor its statistics are used.
            params, features, measured = run(descent.weights, context, context.support)
            if self.steps and self.fit_before:
                features = features_before() if descent.extras is None else descent.extras
            head = self.head.fit(params["head"], features)
            return Adapted(
                params, {} if self.transductive else statistics | measured, head, _present(support)
            )

        head = self.head.start(variables["params"]["head"], support.ways)
        context = context._replace(
            params=body | {"head": self.head.condition(head, features_before, head_key)}
        )
        hyper = Hyper(meta.get("update", {}), meta.get("loss", {}))
        return Problem(select(context.params, self.adapts), hyper, context, inner_loss), finish

    def _run(self, part: Backbone, params: Tree, stored: Tree, examples: Examples) -> tuple[jax.Array, Tree]:
        """A stretch of the backbone's outputs for support examples, and the statistics that it used."""
        if self.norm == "running":
            return part.apply(params, stored, examples.inputs), stored
        return part.measure(params, examples.inputs, examples.mask)

    def _split(self) -> tuple[Backbone, Backbone]:
        """The leading components that are the same at every step of every task, and the rest."""
        if self.modulation or (self.steps and self.view.needs_images):
            return self.backbone.split(0)
        firsts = [pattern.split("/")[0] for pattern in self.adapts] if self.steps else []
        changes = [any(fnmatch.fnmatchcase(name, first) for first in firsts) for name in self.backbone.names]
        return self.backbone.split([*changes, True].index(True))

    def _outputs(self, head: Any, features: jax.Array, present: jax.Array | None) -> jax.Array:
        outputs = self.head.apply(head, features)
        return outputs if present is None else jnp.where(present, outputs, ABSENT_LOGIT)


@dataclasses.dataclass(frozen=True)
class _Frozen:
    backbone: Backbone

    def __call__(self, variables: Variables, inputs: jax.Array) -> jax.Array:
        return self.backbone.apply(variables["params"], variables[STATISTICS], inputs)


def _flatten(outputs: jax.Array) -> jax.Array:
    return outputs.reshape(len(outputs), -1)


def _present(support: Examples) -> jax.Array | None:
    return None if support.mask is None or support.ways is None else support.present


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
