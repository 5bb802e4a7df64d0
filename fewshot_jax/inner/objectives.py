"""Meta-gradients that come from another objective than the queries' loss after the last step."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from fewshot_jax.errors import UserError
from fewshot_jax.inner.loop import Descent, InnerLoop, InnerProblem, MetaGradient, Sizes
from fewshot_jax.learner import Report
from fewshot_jax.nets.weights import Weights


@dataclasses.dataclass(frozen=True)
class Reptile(MetaGradient):
    """The start minus the adapted weights (Nichol et al., 2018).

    It has no use for queries, so training steps on them too, and its logged scores are on seen examples.
    """

    pools_queries = True

    def init(self, sizes: Sizes) -> Any:
        if sizes.update or sizes.loss or sizes.other:
            raise UserError(
                "Reptile trains only the start of what adapts: adapt everything, with a fixed update, "
                "inner loss and start."
            )
        return {}

    def loss(
        self, loop: InnerLoop, inner_problem: InnerProblem, params: Any, state: Any, key: Any
    ) -> tuple[jax.Array, Report]:
        problem, score = inner_problem(params)
        descent = loop.run(stop_gradient(problem))
        moved = optax.tree.sub(problem.start, descent.weights)
        return optax.tree.vdot(moved, moved) / 2, Report(stop_gradient(score(descent)), state)


@dataclasses.dataclass(frozen=True)
class Annealed(MetaGradient):
    """MAML++'s gentle start (Antoniou et al., 2019), after which it is the exact meta-gradient.

    Attributes:
        every_step_for: Outer steps over which the queries' loss shifts from all steps alike to the last.
        first_order_for: Outer steps before second derivatives count.
    """

    every_step_for: int
    first_order_for: int = 0

    def init(self, sizes: Sizes) -> Any:
        return {"outer_steps": jnp.zeros(())}

    def loss(
        self, loop: InnerLoop, inner_problem: InnerProblem, params: Any, state: Any, key: Any
    ) -> tuple[jax.Array, Report]:
        problem, score = inner_problem(params)
        done = jnp.round(state["outer_steps"])  # The mean over tasks may have rounded it.
        share = jnp.maximum(self.every_step_for - done, 0) / (max(self.every_step_for, 1) * loop.steps)

        def add_loss(total: jax.Array, index: jax.Array, before: Weights, after: Weights) -> jax.Array:
            @jax.checkpoint  # Or room for its activations would be cleared even when it is skipped.
            def added() -> jax.Array:
                return total + share * score(Descent(after))["loss"]

            return jax.lax.cond((share > 0) & (index < loop.steps - 1), added, lambda: total)

        second_order = done >= self.first_order_for if self.first_order_for else True
        descent = loop.run(problem, second_order, add_loss, jnp.zeros_like(share))
        metrics = score(descent)
        loss = descent.folded + (1 - share * (loop.steps - 1)) * metrics["loss"]
        return loss, Report(metrics, {"outer_steps": done + 1})
