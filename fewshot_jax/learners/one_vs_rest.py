"""Several labels for one input: a calibrated learner for each class, against all the rest."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from fewshot_jax.learner import Variables, Wrapper
from fewshot_jax.learners.calibrated import Calibrated, HeldOut, Scaled
from fewshot_jax.task import Examples

PRIOR_WEIGHT = 0.5  # Of a class's log odds among the examples. At 1, rare classes would seldom be given.


@dataclasses.dataclass(frozen=True)
class OneVsRest(Wrapper[Calibrated]):
    """The targets are bool [n, ways], and the outputs each class's own log odds."""

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> tuple[Scaled, jax.Array]:
        return self.adapt_and_judge(variables, support, key)[0]

    def predict(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        each, offsets = adapted
        return _odds(jax.vmap(self.learner.predict, (0, None, None))(each, inputs, mask)) + offsets

    def adapt_and_judge(
        self, variables: Variables, support: Examples, key: jax.Array
    ) -> tuple[tuple[Scaled, jax.Array], HeldOut | None]:
        """An example counts as judged if it could be left out for every class."""
        binary = self._binary(support)
        each, held_out = jax.lax.map(
            lambda marks: binary.adapt_and_judge(variables, Examples(support.inputs, marks, ways=2), key),
            support.targets.T.astype(jnp.int32),
        )
        offsets = PRIOR_WEIGHT * jax.scipy.special.logit(support.targets.mean(axis=0))
        return (each, offsets), held_out and HeldOut(_odds(held_out.logits) + offsets, held_out.judged.all(0))

    def folds(self, support: Examples) -> int:
        return self._binary(support).folds(support)

    def _binary(self, support: Examples) -> Calibrated:
        return dataclasses.replace(self.learner, budget=self.learner.budget // support.targets.shape[1])


def _odds(logits: jax.Array) -> jax.Array:
    """[ways, n, 2] -> [n, ways]"""
    return (logits[..., 1] - logits[..., 0]).T
