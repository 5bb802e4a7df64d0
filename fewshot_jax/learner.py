"""The contract between a method and the code that trains and tests it."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.errors import UserError
from fewshot_jax.targets import Target
from fewshot_jax.task import Examples, Metrics, Outputs, Task, score

# As in Flax: `params` is meta-learned, and any other collection is state that is not.
Variables = dict[str, Any]


class Report(NamedTuple):
    """What a training task yields besides its loss."""

    metrics: Metrics
    state: Variables  # New values of collections other than `params`; training averages them over tasks.


class Solved(NamedTuple):
    """What an iterative solver found. Evaluation warns of any that did not converge."""

    solution: Any
    converged: jax.Array  # bool []


class Shortened(NamedTuple):
    """What is left of a support set that did not all fit. Evaluation warns of it."""

    kept: Any
    dropped: jax.Array  # int []: examples


def shortfalls(tree: Any) -> dict[str, jax.Array]:
    """Where the tree can tell: whether a solver is `unconverged`, and how many examples are `dropped`."""
    parts = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, Solved | Shortened))
    flags = [jnp.all(part.converged) for part in parts if isinstance(part, Solved)]
    dropped = [part.dropped for part in parts if isinstance(part, Shortened)]
    found = {"unconverged": ~jnp.array(flags).all()} if flags else {}
    return found | ({"dropped": jnp.array(dropped).max()} if dropped else {})


class Learner(abc.ABC):
    """A few-shot method as pure functions on one task.

    Only `init`, `adapt` and `predict` must be written. A learner is a static argument of compiled functions,
    so make it a frozen dataclass.
    """

    @abc.abstractmethod
    def init(self, key: jax.Array, task: Task) -> Variables:
        """What is meta-learned, under `params`, and any other state, for tasks shaped like `task`."""

    @abc.abstractmethod
    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Any:
        """All that `predict` needs, as a pytree of arrays. It never sees a query."""

    @abc.abstractmethod
    def predict(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> Outputs:
        """The outputs for queries [n, ...]. Only a transductive learner needs `mask`."""

    def solve(self, variables: Variables, task: Task, key: jax.Array) -> Metrics:
        """Adapts to the support set and scores the predictions for the queries."""
        adapted = self.adapt(variables, task.support, key)
        return score(self.predict(adapted, task.query.inputs, task.query.mask), task.query) | shortfalls(
            adapted
        )

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        """The scalar that training differentiates, and what it logs."""
        metrics = self.solve(variables, task, key)
        return metrics["loss"], Report(metrics, {})

    def inherit(self, variables: Variables, earlier: Variables) -> Variables:
        """Its new `variables`, with what it takes over from an earlier stage of training."""
        return variables

    def choose(self, variables: Variables, fitness: Fitness) -> Variables:
        """Settles what is chosen on validation tasks and not trained, before each validation."""
        return variables

    @property
    def transductive(self) -> bool:
        """Whether a query's prediction depends on the other queries."""
        return False

    @property
    def predictor_name(self) -> str:
        """What results call its way of predicting."""
        return type(self).__name__

    @property
    def inner_steps(self) -> int:
        """The gradient steps that `adapt` takes, for results to report."""
        return 0

    @property
    def frozen_params(self) -> tuple[str, ...]:
        """The keys of `params` that training leaves as they are."""
        return ()

    @property
    def adapt_cost(self) -> int:
        """Roughly how many passes over the support set `adapt` takes."""
        return 1

    def for_testing(self, predictor: str | None = None, steps: int | None = None) -> Learner:
        """The learner as it is validated and tested, perhaps with another `predictor` or inner `steps`."""
        if predictor not in (None, self.predictor_name) or steps:
            raise UserError(f"{self.predictor_name} has no other predictor and no inner steps.")
        return self

    def inductive(self) -> Learner:
        """Its form in which no query informs another, if it has one."""
        return self

    @property
    def trains_on_embeddings(self) -> bool:
        """Whether training too may run the first stage of `split_embedding` only once for each input."""
        return False

    def target_for(self, target: Target) -> Target:
        """What it makes of data that has such targets."""
        return target

    def require_target(self, target: Target) -> None:  # noqa: B027
        """Raises the reason if it cannot learn such targets."""

    def require_ways(self, variables: Variables, ways: int) -> None:  # noqa: B027
        """Raises the reason if the trained learner cannot tell that many classes apart."""

    def embedding_variables(self, variables: Variables) -> Variables:
        """The variables that the first stage of `split_embedding` reads."""
        return variables if self.split_embedding() else {}

    def split_embedding(self) -> tuple[Embedding, Learner] | None:
        """A first stage that no task changes, if there is one, and the learner that follows it."""
        return None


# (variables, inputs [n, ...]) -> [n, ...]. Equal embeddings must compare equal to be shared.
Embedding = Callable[[Variables, jax.Array], jax.Array]
# (a tester, candidates for its variables, a number of tasks) -> each one's merit on validation tasks
Fitness = Callable[[Learner, Sequence[Variables], int], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Wrapper[Wrapped: Learner](Learner):
    """Behaves as `learner` does, but for what a subclass changes."""

    learner: Wrapped

    def init(self, key: jax.Array, task: Task) -> Variables:
        return self.learner.init(key, task)

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Any:
        return self.learner.adapt(variables, support, key)

    def predict(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> Outputs:
        return self.learner.predict(adapted, inputs, mask)

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        return self.learner.loss(variables, task, key)

    def inherit(self, variables: Variables, earlier: Variables) -> Variables:
        return self.learner.inherit(variables, earlier)

    def choose(self, variables: Variables, fitness: Fitness) -> Variables:
        return self.learner.choose(variables, fitness)

    def for_testing(self, *args: Any, **kwargs: Any) -> Learner:
        return dataclasses.replace(self, learner=self.learner.for_testing(*args, **kwargs))  # type: ignore[arg-type]

    def inductive(self) -> Learner:
        return dataclasses.replace(self, learner=self.learner.inductive())  # type: ignore[arg-type]

    def target_for(self, target: Target) -> Target:
        return self.learner.target_for(target)

    def require_target(self, target: Target) -> None:
        self.learner.require_target(target)

    def require_ways(self, variables: Variables, ways: int) -> None:
        self.learner.require_ways(variables, ways)

    transductive = property(lambda self: self.learner.transductive)
    predictor_name = property(lambda self: self.learner.predictor_name)
    inner_steps = property(lambda self: self.learner.inner_steps)
    frozen_params = property(lambda self: self.learner.frozen_params)
    adapt_cost = property(lambda self: self.learner.adapt_cost)
