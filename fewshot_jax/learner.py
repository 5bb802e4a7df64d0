"""The contract between a method and the code that trains and tests it."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from fewshot_jax.task import Examples, Metrics, Task, score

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
    def predict(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Returns logits [n, ways] or real outputs. Only a transductive learner needs `mask`."""

    def solve(self, variables: Variables, task: Task, key: jax.Array) -> Metrics:
        """Adapts to the support set and scores the predictions for the queries."""
        adapted = self.adapt(variables, task.support, key)
        return score(self.predict(adapted, task.query.inputs, task.query.mask), task.query)

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        """What training differentiates."""
        metrics = self.solve(variables, task, key)
        return metrics["loss"], Report(metrics, {})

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
