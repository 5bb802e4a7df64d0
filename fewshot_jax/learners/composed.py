"""A learner composed of a backbone, a head and an inner loop."""

import dataclasses
import fnmatch
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fewshot_jax import heads
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.inner import SGD, InnerLoop, InnerLoss, LearnedLoss, View, prediction_error
from fewshot_jax.inner.loop import Descent, Problem, Sizes
from fewshot_jax.learner import Embedding, Learner, Report, Variables
from fewshot_jax.learners.adaptation import CENTRE, META, Adaptation, Adapted
from fewshot_jax.learners.modulation import FiLM
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.nets.weights import overlay, select
from fewshot_jax.targets import ABSENT_LOGIT, Target
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples, Metrics, Outputs, Task

NORMS = ("support", "running", "batch")
META_GRADIENT = "meta_gradient"  # Among the variables, the estimator's state.
_NO_STEPS = InnerLoop(0, SGD(0))
_WHOLE_SUPPORT = View()
RUNNING_RATE = 0.1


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
        """The inner loop's, or 0 if nothing adapts."""
        return self.inner.steps if self.adapts else 0

    inner_steps = steps

    @property
    def predictor_name(self) -> str:
        return self.head.name

    @property
    def frozen_params(self) -> tuple[str, ...]:
        return self.backbone.names if self.fixed_body else self.backbone.frozen

    @property
    def adapt_cost(self) -> int:
        return (1 + self.steps) * self.head.fit_cost

    def require_target(self, target: Target) -> None:
        require_kind(target, self.head.targets, f"The {type(self.head).__name__} head")

    def require_ways(self, variables: Variables, ways: int) -> None:
        if self.head.per_label and ways > (
            trained := jax.tree.leaves(variables["params"]["head"])[0].shape[-1]
        ):
            raise UserError(
                f"A {self.head.name} head trained on {trained} ways cannot tell {ways} apart: "
                "use the nil or prototype predictor."
            )

    def init(self, key: jax.Array, task: Task) -> Variables:
        self.require_target(task.support.target)
        body_key, head_key = jax.random.split(key)
        body, statistics, outputs = self.backbone.init(body_key, task.support.inputs)
        features = task.support.with_inputs(self.head.read(outputs))
        params = body | {"head": self.head.init(head_key, features)}

        # An update learns one column for all classes, unless each label has parameters of its own.
        ways = features.ways if self.head.per_label else features.ways and 1
        centre = {CENTRE: jnp.zeros_like(features.inputs[0])} if self.head.centred else {}
        started = body | {
            "head": self.head.start(params["head"], dataclasses.replace(features, ways=ways), key)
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
                    "kind of inputs."
                )
            inherited[kind] = overlay(theirs, variables[kind])
        return inherited

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        self.require_ways(variables, support.ways or 0)
        return self._adapt(variables, self._enlarged(support), key)

    def predict(self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None) -> Outputs:
        return self.outputs(adapted, self.head.read(self.features(adapted, inputs, mask)))

    def outputs(self, adapted: Adapted, features: jax.Array) -> Outputs:
        """The head's, for features [n, ...]. A label that the support set lacks is ruled out."""
        outputs = self.head.apply(adapted.head, features)
        return outputs if adapted.present is None else jnp.where(adapted.present, outputs, ABSENT_LOGIT)

    def features(
        self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None, part: Backbone | None = None
    ) -> jax.Array:
        """What the backbone, or a stretch of it, makes of queries [n, ...]."""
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
        params, (frozen, adapting), whole = variables["params"], self.split_backbone(), task.pooled()
        embedded, statistics = frozen.measure(params, whole.inputs, whole.mask)
        statistics |= adapting.measure(params, embedded, whole.mask)[1]
        task = task.with_inputs(*jnp.split(embedded, [len(task.support.inputs)]))
        rest = dataclasses.replace(self, backbone=adapting)
        loss, report = rest._meta_loss(variables | {STATISTICS: statistics}, task, key)
        stored = optax.incremental_update(statistics, variables[STATISTICS], RUNNING_RATE)
        return loss, Report(report.metrics, report.state | {STATISTICS: stored})

    def for_testing(self, predictor: str | None = None, steps: int | None = None) -> Composed:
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

    def inductive(self) -> Composed:
        """The same learner, but normalising by the support set if it would be transductive."""
        return dataclasses.replace(self, norm="support") if self.transductive else self

    def split_embedding(self) -> tuple[Embedding, Learner] | None:
        frozen, adapting = self.split_backbone()
        if self.norm != "running" or self.mirror or not frozen.components:
            return None  # Features depend on the episode.
        return FirstStage(frozen), dataclasses.replace(self, backbone=adapting)

    def embedding_variables(self, variables: Variables) -> Variables:
        names = self.split_backbone()[0].names if self.split_embedding() else ()
        return {
            kind: {name: variables[kind].get(name, {}) for name in names} for kind in ("params", STATISTICS)
        }

    def split_backbone(self) -> tuple[Backbone, Backbone]:
        """The leading components that are the same at every step of every task, and the rest."""
        if self.modulation or (self.steps and self.view.needs_inputs):
            return self.backbone.split(0)
        firsts = [pattern.split("/")[0] for pattern in self.adapts] if self.steps else []
        changes = [any(fnmatch.fnmatchcase(name, first) for first in firsts) for name in self.backbone.names]
        return self.backbone.split([*changes, True].index(True))

    def _enlarged(self, support: Examples) -> Examples:
        if not self.mirror:
            return support
        return Task(support, support.with_inputs(support.inputs[:, :, ::-1])).pooled()

    def _trained(self, params: Tree) -> Tree:
        return params | jax.lax.stop_gradient(self.backbone.own(params)) if self.fixed_body else params

    def _adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        adaptation, loop = Adaptation(self, variables, support, key), self.inner
        return adaptation.finish(
            loop.meta_gradient.descend(loop, adaptation.problem) if self.steps else Descent({})
        )[0]

    def _meta_loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        estimator, (adapt_key, key) = self.inner.meta_gradient, jax.random.split(key)
        if not self.steps:
            metrics = Adaptation(self, variables, task.support, adapt_key).score(task.query, Descent({}))
            return metrics["loss"], Report(metrics, {})
        support = task.pooled() if estimator.pools_queries else task.support

        def inner_problem(params: Tree) -> tuple[Problem, Callable[[Descent], Metrics]]:
            adaptation = Adaptation(
                self, variables | {"params": variables["params"] | params}, support, adapt_key
            )
            return adaptation.problem, functools.partial(adaptation.score, task.query)

        state = variables.get(META_GRADIENT, {})
        trained = {
            name: tree for name, tree in variables["params"].items() if name not in self.backbone.frozen
        }
        loss, report = estimator.loss(self.inner, inner_problem, trained, state, key)
        return loss, Report(report.metrics, {META_GRADIENT: report.state} if state else {})


@dataclasses.dataclass(frozen=True)
class FirstStage:
    """A stretch of a backbone as an `Embedding`. One that measures nothing needs no statistics."""

    backbone: Backbone

    def __call__(self, variables: Variables, inputs: jax.Array) -> jax.Array:
        return self.backbone.apply(variables["params"], variables.get(STATISTICS, {}), inputs)


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
