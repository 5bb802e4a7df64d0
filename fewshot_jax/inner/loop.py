"""The inner loop, and the contracts of the parts that it is made of."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from fewshot_jax.learner import Report
from fewshot_jax.nets.weights import Weights
from fewshot_jax.task import Metrics

# Longer loops store only each step's weights, and compute its activations again on the way back.
_LONGEST_STORED = 5


class Hyper(NamedTuple):
    """What the update rule and the inner loss have meta-learned."""

    update: Any
    loss: Any


@flax.struct.dataclass
class Problem:
    """One task's inner problem. All that a meta-gradient can reach is in its fields, none in a closure."""

    start: Weights
    hyper: Hyper
    context: Any
    # (weights, hyper.loss, context, the step's index) -> (loss, anything else that it computed)
    loss: Callable[[Weights, Any, Any, Any], tuple[jax.Array, Any]] = flax.struct.field(pytree_node=False)

    def with_hyper(self, hyper: Hyper) -> Problem:
        return Problem(self.start, hyper, self.context, self.loss)


class Descent(NamedTuple):
    weights: Weights
    extras: Any = None  # What else the loss computed at the start, where that comes free.
    folded: Any = None


class Step(NamedTuple):
    """What an update may know of its place in the loop: scalars, and the weights before the first step."""

    number: jax.Array  # from 0
    loss: jax.Array
    start: Weights


class Update(abc.ABC):
    """Turns weights and their gradient into the next weights.

    A head's weights have the classes on their last axis. `init` sees as many of them as the head was
    trained with, or one if it takes any number.
    """

    def init(self, key: jax.Array, weights: Weights) -> Any:
        """The rule's meta-learned parameters."""
        return {}

    def start(self, params: Any, weights: Weights) -> Any:
        """The state that it carries through one task's steps."""
        return ()

    @abc.abstractmethod
    def __call__(
        self, params: Any, state: Any, weights: Weights, gradient: Weights, step: Step
    ) -> tuple[Weights, Any]:
        """The next weights and state."""


# all meta-learned parameters -> (the task's inner problem, what scores its solution on the queries)
InnerProblem = Callable[[Any], tuple[Problem, Callable[[Descent], Metrics]]]


class Sizes(NamedTuple):
    """How many numbers of each kind a learner meta-learns."""

    update: int
    loss: int
    other: int  # Those that are neither of these nor adapted.
    carried: int  # Not learned: the state that the update carries from step to step.


@dataclasses.dataclass(frozen=True)
class MetaGradient:
    """How training differentiates through the steps. This one is exact: it backpropagates."""

    pools_queries: ClassVar[bool] = False  # Whether training steps on the queries too.
    perturbs_params: ClassVar[bool] = False

    def init(self, sizes: Sizes) -> Any:
        """The state that it keeps in training. Raises the reason if it cannot train such a learner."""
        return {}

    def descend(self, loop: InnerLoop, problem: Problem) -> Descent:
        """The adapted weights, with this estimator's derivative."""
        return loop.run(problem)

    def loss(
        self, loop: InnerLoop, inner_problem: InnerProblem, params: Any, state: Any, key: jax.Array
    ) -> tuple[jax.Array, Report]:
        """A scalar whose gradient is the estimate. The report's `state` is the next one."""
        problem, score = inner_problem(params)
        metrics = score(self.descend(loop, problem))
        return metrics["loss"], Report(metrics, state)


unrolled = MetaGradient()

# (what it has so far, the step's index, the weights before the step, those after) -> what it has then
Fold = Callable[[Any, jax.Array, Weights, Weights], Any]


@dataclasses.dataclass(frozen=True)
class InnerLoop:
    """`steps` steps of an update, and how training differentiates through them."""

    steps: int
    update: Update
    meta_gradient: MetaGradient = unrolled

    def run(
        self,
        problem: Problem,
        second_order: bool | jax.Array = True,
        fold: Fold | None = None,
        initial: Any = None,
    ) -> Descent:
        """Takes the steps, at least one. Without `second_order`, their gradients count as constants."""

        def advance(carry: Any, index: jax.Array) -> tuple[Any, Any]:
            before, state, folded = carry
            after, state, extras = self.step(problem, before, state, index, second_order)
            return (after, state, fold and fold(folded, index, before, after)), extras

        carry = (problem.start, self.update.start(problem.hyper.update, problem.start), initial)
        if self.steps == 1:
            (weights, _, folded), extras = advance(carry, jnp.int32(0))
            return Descent(weights, None if second_order is False else extras, folded)
        if self.steps > _LONGEST_STORED and second_order is not False:
            advance = jax.checkpoint(advance, prevent_cse=False)
        weights, _, folded = jax.lax.fori_loop(0, self.steps, lambda index, c: advance(c, index)[0], carry)
        return Descent(weights, None, folded)

    def step(
        self,
        problem: Problem,
        weights: Weights,
        state: Any,
        index: Any,
        second_order: bool | jax.Array = True,
    ) -> tuple[Weights, Any, Any]:
        """The next weights, the update's next state, and what else the loss computed."""
        inputs = (weights, problem.hyper.loss, problem.context)
        inputs = stop_gradient(inputs) if second_order is False else inputs
        (loss, extras), gradient = jax.value_and_grad(problem.loss, has_aux=True)(*inputs, index)
        if not isinstance(second_order, bool):
            gradient = jax.tree.map(lambda leaf: jnp.where(second_order, leaf, stop_gradient(leaf)), gradient)
        step = Step(index, stop_gradient(loss), problem.start)
        return *self.update(problem.hyper.update, state, weights, gradient, step), extras
