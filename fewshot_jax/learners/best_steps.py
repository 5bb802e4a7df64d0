"""Steps on the backbone, taken only where held-out examples say that they help."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fewshot_jax import heads
from fewshot_jax.inner import InnerLoop, InnerLoss, prediction_error
from fewshot_jax.learner import Variables
from fewshot_jax.learners.adaptation import Adapted
from fewshot_jax.learners.composed import Composed
from fewshot_jax.nets.backbone import Tree
from fewshot_jax.task import Examples


class Steps(NamedTuple):
    """A way to adapt a backbone: this loop on this loss of this head's outputs."""

    head: heads.Head
    inner: InnerLoop
    inner_loss: InnerLoss = prediction_error


@dataclasses.dataclass(frozen=True)
class BestSteps(Composed):
    """Chooses among no steps, its own loop under `stepping_head`, and the `rivals`. Then it fits its head.

    Each half of every class is labelled after steps on the other half. Steps are taken if they put right more
    examples than they spoil, by over a standard error of that difference.
    """

    stepping_head: heads.Head = dataclasses.field(default_factory=heads.Cosine)
    rivals: tuple[Steps, ...] = ()

    @property
    def adapt_cost(self) -> int:
        return 3 * super().adapt_cost

    def _adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Adapted:
        if not self.steps:
            return super()._adapt(variables, support, key)
        ways = [None, Steps(self.stepping_head, self.inner), *self.rivals]
        bodies = [functools.partial(self._body, steps, variables, key) for steps in ways]
        rank = jnp.cumsum(support.membership, axis=0).sum(axis=1, where=support.membership)
        judged = (support.membership & (support.membership.sum(axis=0) > 1)).any(axis=1)

        def hits(way: jax.Array, half: jax.Array) -> jax.Array:
            held = judged & (rank % 2 == half)
            shown = dataclasses.replace(support, mask=support.kept & ~held)
            adapted = self._fitted(variables, jax.lax.switch(way, bodies, shown), shown, key)
            outputs = self.inductive().predict(adapted, support.inputs, support.mask)
            return held & (outputs.argmax(axis=1) == support.targets)

        trials = jnp.divmod(jnp.arange(2 * len(ways)), 2)
        right = jax.lax.map(lambda trial: hits(*trial), trials).reshape(len(ways), 2, -1).any(axis=1)
        changes = right.astype(int) - right[0]
        merit = changes.sum(axis=1) - jnp.sqrt(jnp.abs(changes).sum(axis=1))
        return self._fitted(variables, jax.lax.switch(merit.argmax(), bodies, support), support, key)

    def _body(self, steps: Steps | None, variables: Variables, key: jax.Array, support: Examples) -> Tree:
        if steps is None:
            return self.backbone.own(variables["params"])
        learner = Composed(self.backbone, steps.head, self.adapts, steps.inner, steps.inner_loss, self.norm)
        return self.backbone.own(learner.adapt(variables, support, key).params)

    def _fitted(self, variables: Variables, body: Tree, support: Examples, key: jax.Array) -> Any:
        plain = Composed(self.backbone, self.head, norm=self.norm)
        return plain.adapt(variables | {"params": variables["params"] | body}, support, key)
