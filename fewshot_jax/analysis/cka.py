"""How much adaptation changes the representation of the queries."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fewshot_jax.learner import Learner, Variables
from fewshot_jax.methods import Composed
from fewshot_jax.nets import Backbone
from fewshot_jax.task import Examples, Metrics, Task, score


def linear_cka(first: jax.Array, second: jax.Array) -> jax.Array:
    """The centred kernel alignment (Kornblith et al., 2019) of two descriptions [n, ...] of n examples.

    It is 1 if they differ only by a rotation, a scale and a shift.
    """

    def gram(values: jax.Array) -> jax.Array:
        centred = (values - values.mean(axis=0)).reshape(len(values), -1)
        products = jnp.matmul(centred, centred.T, precision="highest")
        return products / jnp.linalg.norm(products)

    return jnp.sum(gram(first) * gram(second))


@dataclasses.dataclass(frozen=True)
class WithSimilarity(Learner):
    """Adds to a learner's metrics, under each component's name, the CKA of that component's outputs before
    and after the steps. `head` stands for the logits. Tasks must have no padding."""

    learner: Composed

    def init(self, key: jax.Array, task: Task) -> Variables:
        return self.learner.init(key, task)

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Any:
        return self.learner.adapt(variables, support, key)

    def predict(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        return self.learner.predict(adapted, inputs, mask)

    def solve(self, variables: Variables, task: Task, key: jax.Array) -> Metrics:
        before, after = (
            representations(learner, variables, task.support, task.query.inputs, key)
            for learner in (self.learner.for_testing(steps=0), self.learner)
        )
        return score(after["head"], task.query) | {
            name: linear_cka(before[name], after[name]) for name in after
        }


def representations(
    learner: Composed, variables: Variables, support: Examples, inputs: jax.Array, key: jax.Array
) -> dict[str, jax.Array]:
    """Each component's outputs for `inputs` after adapting to `support`, and the `head`'s."""
    adapted, outputs = learner.adapt(variables, support, key), {}
    for name, module in learner.backbone.components:
        inputs = outputs[name] = learner.features(adapted, inputs, part=Backbone.of(**{name: module}))
    return outputs | {"head": learner.head.apply(adapted.head, inputs.reshape(len(inputs), -1))}
