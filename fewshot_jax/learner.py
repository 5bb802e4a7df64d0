"""The contract between a method and the code that trains and tests it."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from fewshot_jax.solution import convergence
from fewshot_jax.task import Examples, Metrics, Outputs, Task, score

# As in Flax: `params` is meta-learned, and any other collection is state that is not.
Variables = dict[str, Any]


class Report(NamedTuple):
    """What a training task yields besides its loss."""

    metrics: Metrics
    state: Variables  # New values of collections other than `params`; training averages them over tasks.


class Learner(abc.ABC):
    """A few-shot method as pure functions on one task.

    A learner is a static argument of compiled functions: make it a frozen dataclass.
    """

    @abc.abstractmethod
    def init(self, key: jax.Array, task: Task) -> Variables:
        """Returns what is meta-learned, for tasks shaped like `task`."""

    @abc.abstractmethod
    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Any:
        """Digests the support set. It never sees a query."""

    @abc.abstractmethod
    def predict(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> Outputs:
        """Answers the queries. Only a transductive learner needs `mask`."""

    def solve(self, variables: Variables, task: Task, key: jax.Array) -> Metrics:
        """Adapts to the support set and scores the predictions for the queries."""
        adapted = self.adapt(variables, task.support, key)
        return score(self.predict(adapted, task.query.inputs, task.query.mask), task.query) | convergence(
            adapted
        )

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        """What training differentiates."""
        metrics = self.solve(variables, task, key)
        return metrics["loss"], Report(metrics, {})

    def inherit(self, variables: Variables, earlier: Variables) -> Variables:
        """Its new `variables`, with what it takes over from an earlier stage of training."""
        return variables

    def choose(self, variables: Variables, fitness: "Fitness") -> Variables:
        """Settles what is chosen on validation tasks and not trained, before each validation."""
        return variables

    @property
    def transductive(self) -> bool:
        """Whether a query's prediction depends on the other queries."""
        return False

    def for_testing(self) -> "Learner":
        """The learner as it is validated and tested, which may differ from how it is trained."""
        return self

    def split_embedding(self) -> "tuple[Embedding, Learner] | None":
        """A first stage that no task changes, if there is one, and the learner that follows it."""
        return None


# (variables, inputs [n, ...]) -> [n, ...]. Equal embeddings must compare equal to be shared.
Embedding = Callable[[Variables, jax.Array], jax.Array]
# (a tester, candidates for its variables, a number of tasks) -> each one's accuracy on validation tasks
Fitness = Callable[[Learner, Sequence[Variables], int], np.ndarray]

Wrapped = TypeVar("Wrapped", bound=Learner)


@dataclasses.dataclass(frozen=True)
class Wrapper(Learner, Generic[Wrapped]):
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

    def for_testing(self) -> Learner:
        return dataclasses.replace(self, learner=self.learner.for_testing())  # type: ignore[arg-type]

    @property
    def transductive(self) -> bool:
        return self.learner.transductive
