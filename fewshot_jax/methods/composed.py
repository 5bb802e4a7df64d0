"""A learner composed of a backbone, a head and an inner loop."""

import dataclasses
import fnmatch
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fewshot_jax import heads
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.inner import SGD, InnerLoop, InnerLoss, prediction_error
from fewshot_jax.learner import Embedding, Learner, Report, Variables
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.task import Examples, Task

NORMS = ("support", "running", "batch")
_NO_STEPS = InnerLoop(0, SGD(0))
_RUNNING_RATE = 0.1
_ABSENT_LOGIT = -1e30  # Finite, so that padding's loss can be multiplied by zero.


class Adapted(NamedTuple):
    params: Tree
    statistics: Tree
    head: Any
    present: jax.Array | None  # bool [ways]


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
    """

    backbone: Backbone
    head: heads.Head
    adapts: tuple[str, ...] = ()
    inner: InnerLoop = _NO_STEPS
    inner_loss: InnerLoss = prediction_error
    norm: str = "support"
    fit_before: bool = False
    test_steps: int | None = None

    def __post_init__(self) -> None:
        require_choice("normalisation", self.norm, NORMS)
        if min(self.inner.steps, self.test_steps or 0) < 0:
            raise UserError("The number of inner steps cannot be negative.")

    @property
    def transductive(self) -> bool:
        return self.norm == "batch"

    @property
    def steps(self) -> int:
        return self.inner.steps if self.adapts else 0

    def init(self, key: jax.Array, task: Task) -> Variables:
        body_key, head_key = jax.random.split(key)
        params, statistics, outputs = self.backbone.init(body_key, task.support.inputs)
        params["head"] = self.head.init(head_key, task.support.with_inputs(_flatten(outputs)))
        for pattern in self.adapts:
            if not jax.tree.leaves(_select(params, (pattern,))):
                raise UserError(f"'{pattern}' matches no parameter; paths start with {', '.join(params)}.")
        return {"params": params, STATISTICS: statistics if self.norm == "running" else {}}

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        params = variables["params"]
        params = params | {"head": self.head.start(params["head"], support.ways)}
        present = None if support.mask is None or support.ways is None else support.present
        frozen, adapting = self._split()

        def run(backbone: Backbone, params: Tree, inputs: jax.Array) -> tuple[jax.Array, Tree]:
            if self.norm == "running":
                return backbone.apply(params, variables[STATISTICS], inputs), variables[STATISTICS]
            return backbone.measure(params, inputs, support.mask)

        embedded, statistics = run(frozen, params, support.inputs)

        def inner_loss(weights: Tree) -> tuple[jax.Array, jax.Array]:
            current = _overlay(weights, params)
            features = support.with_inputs(_flatten(run(adapting, current, embedded)[0]))
            outputs = self._outputs(self.head.fit(current["head"], features), features.inputs, present)
            return self.inner_loss(features, outputs), features.inputs

        if self.steps:
            weights, before = self.inner(jax.grad(inner_loss, has_aux=True), _select(params, self.adapts))
            params = _overlay(weights, params)
        # The compiler drops this pass when neither its features nor its statistics are used.
        after, measured = run(adapting, params, embedded)
        features = before if self.steps and self.fit_before else _flatten(after)
        head = self.head.fit(params["head"], support.with_inputs(features))
        return Adapted(params, {} if self.transductive else statistics | measured, head, present)

    def predict(self, adapted: Adapted, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        if self.transductive:
            outputs, _ = self.backbone.measure(adapted.params, inputs, mask)
        else:
            outputs = self.backbone.apply(adapted.params, adapted.statistics, inputs)
        return self._outputs(adapted.head, _flatten(outputs), adapted.present)

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        if self.norm != "running":
            return super().loss(variables, task, key)
        # The whole task's statistics stand in for the stored ones and, like them, stay fixed during
        # the steps. So the inner loop is the same in training and in testing.
        params, (frozen, adapting) = variables["params"], self._split()
        inputs = jnp.concatenate([task.support.inputs, task.query.inputs])
        padded = task.support.mask is not None or task.query.mask is not None
        mask = jnp.concatenate([task.support.kept, task.query.kept]) if padded else None
        embedded, statistics = frozen.measure(params, inputs, mask)
        statistics |= adapting.measure(params, embedded, mask)[1]
        task = task.with_inputs(*jnp.split(embedded, [len(task.support.inputs)]))
        rest = dataclasses.replace(self, backbone=adapting)
        metrics = rest.solve(variables | {STATISTICS: statistics}, task, key)
        stored = optax.incremental_update(statistics, variables[STATISTICS], _RUNNING_RATE)
        return metrics["loss"], Report(metrics, {STATISTICS: stored})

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
        return dataclasses.replace(self, inner=dataclasses.replace(self.inner, steps=steps), test_steps=None)

    def split_embedding(self) -> tuple[Embedding, Learner] | None:
        frozen, adapting = self._split()
        if self.norm != "running" or not frozen.components:
            return None  # Features depend on the episode.
        return _Frozen(frozen), dataclasses.replace(self, backbone=adapting)

    def _split(self) -> tuple[Backbone, Backbone]:
        """The leading components that no step changes, and the rest."""
        firsts = [pattern.split("/")[0] for pattern in self.adapts] if self.steps else []
        changes = [any(fnmatch.fnmatchcase(name, first) for first in firsts) for name in self.backbone.names]
        return self.backbone.split([*changes, True].index(True))

    def _outputs(self, head: Any, features: jax.Array, present: jax.Array | None) -> jax.Array:
        outputs = self.head.apply(head, features)
        return outputs if present is None else jnp.where(present, outputs, _ABSENT_LOGIT)


@dataclasses.dataclass(frozen=True)
class _Frozen:
    backbone: Backbone

    def __call__(self, variables: Variables, inputs: jax.Array) -> jax.Array:
        return self.backbone.apply(variables["params"], variables[STATISTICS], inputs)


def _flatten(outputs: jax.Array) -> jax.Array:
    return outputs.reshape(len(outputs), -1)


def _select(params: Tree, patterns: tuple[str, ...]) -> Tree:
    """`params` with None wherever no pattern matches the path or one of its parents."""

    def keep(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array | None:
        name = jax.tree_util.keystr(path, simple=True, separator="/") + "/"
        return leaf if any(fnmatch.fnmatchcase(name, f"{pattern}/*") for pattern in patterns) else None

    return jax.tree.map_with_path(keep, params)


def _overlay(selected: Tree, params: Tree) -> Tree:
    return jax.tree.map(
        lambda new, old: old if new is None else new, selected, params, is_leaf=lambda node: node is None
    )
