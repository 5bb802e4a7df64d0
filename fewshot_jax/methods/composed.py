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
from fewshot_jax.methods.modulation import FiLM
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.task import ABSENT_LOGIT, Examples, Metrics, Outputs, Task, score
from fewshot_jax.weights import overlay, select

NORMS = ("support", "running", "batch")
META = "meta"  # Among the parameters, those of the update, the inner loss and the modulation.
META_GRADIENT = "meta_gradient"  # Among the variables, the estimator's state.
CENTRE = "centre"  # Among the variables, the training images' mean feature, for a head that needs it.
_NO_STEPS = InnerLoop(0, SGD(0))
_WHOLE_SUPPORT = View()
RUNNING_RATE = 0.1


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
        fixed_body: Training changes neither the backbone's parameters nor its stored statistics.
        mirror: Add each support image's mirror image to the support set.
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
    modulation: FiLM | None = None
    fixed_body: bool = False
    mirror: bool = False

    def __post_init__(self) -> None:
        require_choice("normalisation", self.norm, NORMS)
        if min(self.inner.steps, self.test_steps or 0) < 0:
            raise UserError("The number of inner steps cannot be negative.")
        if self.norm == "running" and self.inner.meta_gradient.perturbs_params:
            raise UserError("Running statistics would not follow perturbed weights: normalise by `support`.")

    @property
    def transductive(self) -> bool:
        return self.norm == "batch" and self.backbone.normalises

    @property
    def steps(self) -> int:
        return self.inner.steps if self.adapts else 0

    def init(self, key: jax.Array, task: Task) -> Variables:
        body_key, head_key = jax.random.split(key)
        body, statistics, outputs = self.backbone.init(body_key, task.support.inputs)
        features = task.support.with_inputs(self.head.read(outputs))
        params = body | {"head": self.head.init(head_key, features)}

        ways = features.ways if self.head.per_label or features.ways is None else 1
        centre = {CENTRE: jnp.zeros_like(features.inputs[0])} if self.head.centred else {}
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
            **centre,
        } | ({META_GRADIENT: state} if state else {})

    def inherit(self, variables: Variables, earlier: Variables) -> Variables:
        inherited = dict(variables)
        for kind in ("params", STATISTICS):
            own, theirs = (select(each.get(kind, {}), self.backbone.names) for each in (variables, earlier))
            if not own or not (theirs or self.fixed_body):
                continue  # Training measures the statistics that it lacks.
            if jax.tree.map(jnp.shape, own) != jax.tree.map(jnp.shape, theirs):
                raise UserError(
                    f"The earlier run's backbone has other {kind}: give this run the same model keys and "
                    "kind of images."
                )
            inherited[kind] = overlay(theirs, variables[kind])
        return inherited

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        return self._adapt(variables, self._enlarged(support), key)

    def predict(self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None) -> Outputs:
        features = self.features(adapted, inputs, mask)
        return self._outputs(adapted.head, self.head.read(features), adapted.present)

    def features(
        self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None, part: Backbone | None = None
    ) -> jax.Array:
        """What the backbone, or a stretch of it, makes of queries."""
        if self.transductive:
            return (part or self.backbone).measure(adapted.params, inputs, mask)[0]
        return (part or self.backbone).apply(adapted.params, adapted.statistics, inputs)

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        variables = variables | {"params": self._trained(variables["params"])}
        task = Task(self._enlarged(task.support), task.query)
        if self.norm != "running" or self.fixed_body:
            return self._meta_loss(variables, task, key)
        # The whole task's statistics stand in for the stored ones and, like them, stay fixed during
        # the steps. So the inner loop is the same in training and in testing.
        params, (frozen, adapting), whole = variables["params"], self._split(), task.pooled()
        embedded, statistics = frozen.measure(params, whole.inputs, whole.mask)
        statistics |= adapting.measure(params, embedded, whole.mask)[1]
        task = task.with_inputs(*jnp.split(embedded, [len(task.support.inputs)]))
        rest = dataclasses.replace(self, backbone=adapting)
        loss, report = rest._meta_loss(variables | {STATISTICS: statistics}, task, key)
        stored = optax.incremental_update(statistics, variables[STATISTICS], RUNNING_RATE)
        return loss, Report(report.metrics, report.state | {STATISTICS: stored})

    def for_testing(self, predictor: str | None = None, steps: int | None = None) -> "Composed":
        """The learner with `steps` inner steps, or with an untrained head in place of its own and none."""
        if predictor not in (None, self.head.name):
            if predictor not in heads.UNTRAINED:
                raise UserError(
                    f"This model has no {predictor} head: use one of {', '.join(heads.UNTRAINED)}."
                )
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
        if self.norm != "running" or self.mirror or not frozen.components:
            return None  # Features depend on the episode.
        return _Frozen(frozen), dataclasses.replace(self, backbone=adapting)

    def _enlarged(self, support: Examples) -> Examples:
        if not self.mirror:
            return support
        return Task(support, support.with_inputs(support.inputs[:, :, ::-1])).pooled()

    def _trained(self, params: Tree) -> Tree:
        return params | jax.lax.stop_gradient(self.backbone.own(params)) if self.fixed_body else params

    def _adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        problem, finish = self._pose(variables, support, key)
        return finish(self.inner.meta_gradient.descend(self.inner, problem) if self.steps else Descent({}))[0]

    def _meta_loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        estimator = self.inner.meta_gradient if self.steps else unrolled
        task = Task(task.pooled(), task.query) if estimator.pools_queries else task
        adapt_key, key = jax.random.split(key)

        def pose(params: Tree) -> tuple[Problem, Callable[[Descent], Metrics]]:
            return self._scored(variables | {"params": variables["params"] | params}, task, adapt_key)

        if not self.steps:
            metrics = pose(variables["params"])[1](Descent({}))
            return metrics["loss"], Report(metrics, {})
        state = variables.get(META_GRADIENT, {})
        trained = {
            name: tree for name, tree in variables["params"].items() if name not in self.backbone.frozen
        }
        loss, report = estimator.loss(self.inner, pose, trained, state, key)
        return loss, Report(report.metrics, {META_GRADIENT: report.state} if state else {})

    def _scored(
        self, variables: Variables, task: Task, key: jax.Array
    ) -> tuple[Problem, Callable[[Descent], Metrics]]:
        """The inner problem, and what scores its solution for training."""
        (problem, finish), query = self._pose(variables, task.support, key), task.query

        def score_queries(descent: Descent) -> Metrics:
            adapted, support = finish(descent)
            queries = query.with_inputs(self.head.read(self.features(adapted, query.inputs, query.mask)))
            outputs = self._outputs(adapted.head, queries.inputs, adapted.present)
            first, last = problem.context.params["head"], adapted.params["head"]
            loss = self.head.objective(last, Task(support, queries), outputs, jax.random.fold_in(key, 2))
            return score(outputs, query) | {"loss": loss + self.head.penalty(first, last, task.support)}

        return problem, score_queries

    def _pose(
        self, variables: Variables, support: Examples, key: jax.Array
    ) -> tuple[Problem, Callable[[Descent], tuple[Adapted, Examples]]]:
        """The inner problem, and what makes a predictor and the support features of its solution."""
        meta = variables["params"].get(META, {})
        body = self.backbone.own(variables["params"])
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
            return params, examples.with_inputs(self.head.read(outputs)), measured

        def inner_loss(weights: Tree, hyper: Any, context: _Context, index: Any) -> tuple[jax.Array, Any]:
            shown, scored = self.view(context.support, jax.random.fold_in(view_key, index))
            params, features, measured = run(weights, context, shown)
            head = self.head.fit(params["head"], features)
            if scored is not None:
                outputs = self.features(
                    Adapted(params, measured, head, None), scored.inputs, scored.mask, adapting
                )
                features = scored.with_inputs(self.head.read(outputs))
            outputs = self._outputs(head, features.inputs, _present(context.support))
            loss = (
                self.inner_loss.bind(hyper) if isinstance(self.inner_loss, LearnedLoss) else self.inner_loss
            )
            return loss(features, outputs), features if self.view == _WHOLE_SUPPORT else None

        def features_before() -> Examples:
            return run({}, context, context.support)[1]

        def finish(descent: Descent) -> tuple[Adapted, Examples]:
            # The compiler drops this pass when neither its features nor its statistics are used.
            params, features, measured = run(descent.weights, context, context.support)
            if self.steps and self.fit_before:
                features = features_before() if descent.extras is None else descent.extras
            head = self.head.fit(params["head"], features)
            stored = {} if self.transductive else statistics | measured
            return Adapted(params, stored, head, _present(support)), features

        head = self.head.start(variables["params"]["head"], support.ways)
        head = {"centre": variables[CENTRE]} if self.head.centred else head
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

    def _outputs(self, head: Any, features: jax.Array, present: jax.Array | None) -> Outputs:
        outputs = self.head.apply(head, features)
        return outputs if present is None else jnp.where(present, outputs, ABSENT_LOGIT)


@dataclasses.dataclass(frozen=True)
class _Frozen:
    backbone: Backbone

    def __call__(self, variables: Variables, inputs: jax.Array) -> jax.Array:
        return self.backbone.apply(variables["params"], variables[STATISTICS], inputs)


def _present(support: Examples) -> jax.Array | None:
    return None if support.mask is None or support.ways is None else support.present


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
