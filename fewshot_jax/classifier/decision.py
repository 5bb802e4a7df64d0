"""From an input's embedding to its probabilities and its novelty, as one pure function."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.classifier.names import Names
from fewshot_jax.classifier.novelty import Novelty, Space
from fewshot_jax.data import Encoding
from fewshot_jax.learner import Embedding, Variables
from fewshot_jax.learners import Composed
from fewshot_jax.learners.calibrated import Calibrated, HeldOut, Scaled
from fewshot_jax.learners.one_vs_rest import OneVsRest
from fewshot_jax.model import Model
from fewshot_jax.task import Examples

LEAST_CHANCE = 1e-30  # Its log is finite.


class Tuning(NamedTuple):
    """What held-out examples said of a network that was tuned on the first `examples` of the support set."""

    examples: np.ndarray  # int []
    factor: np.ndarray  # []: for the logits
    novelty_threshold: np.ndarray  # []


class State(NamedTuple):
    """What a classifier has learned. A part that it lacks is None."""

    adapted: Any = None
    names: Names | None = None
    space: Space = Space()
    novelty: Novelty | None = None
    tuning: Tuning | None = None


@dataclasses.dataclass(frozen=True)
class Decision:
    """It is never transductive.

    Attributes:
        embedding: What runs before it, once per input, if anything can.
        encoding: Without an embedding, it gets inputs as this stores them.
    """

    embedding: Embedding | None
    encoding: Encoding | None
    calibrated: Calibrated
    multilabel: bool

    @classmethod
    def of(cls, model: Model, multilabel: bool) -> Self:
        whole = model.calibrated(model.learner.for_testing().inductive())
        embedding, rest = whole.split_embedding() or (None, whole)
        return cls(embedding, None if embedding else model.encoding, rest, multilabel)

    @property
    def learner(self) -> Calibrated | OneVsRest:
        return OneVsRest(self.calibrated) if self.multilabel else self.calibrated

    @property
    def has_features(self) -> bool:
        return isinstance(self.calibrated.learner, Composed)

    @property
    def has_fixed_features(self) -> bool:
        """Whether the embeddings are the features, whatever the examples."""
        return isinstance(rest := self.calibrated.learner, Composed) and not rest.backbone.components

    @functools.partial(jax.jit, static_argnums=0)
    def adapt(self, variables: Variables, examples: Examples) -> tuple[Any, HeldOut | None, jax.Array]:
        """Also returns what each example gets when it is left out, and the examples' features."""
        examples = examples.with_inputs(self._floats(examples.inputs))
        adapted, held_out = self.learner.adapt_and_judge(variables, examples, jax.random.key(0))
        return adapted, held_out, self._features(adapted, examples.inputs)

    def __call__(self, state: State, inputs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The probabilities [n, ways], the novelty [n], NaN if it is unknown, and the features [n, d]."""
        features = self._features(state.adapted, inputs := self._floats(inputs))
        logits: Any = None if state.adapted is None else self.learner.predict(state.adapted, inputs)
        if state.names:
            probabilities = state.names.probabilities(features, logits)
        else:
            probabilities = (jax.nn.sigmoid if self.multilabel else jax.nn.softmax)(logits)
        if state.tuning:
            probabilities = jax.nn.softmax(state.tuning.factor * jnp.log(probabilities.clip(LEAST_CHANCE)))
        if state.novelty is None:
            return probabilities, jnp.full_like(probabilities[:, 0], jnp.nan), features
        return probabilities, state.novelty(state.space.place(features)), features

    def _floats(self, inputs: jax.Array) -> jax.Array:
        return self.encoding.to_float(inputs) if self.encoding else inputs

    def _features(self, adapted: Any, inputs: jax.Array) -> jax.Array:
        if not self.has_features:
            return jnp.zeros((inputs.shape[0], 0))
        return self.calibrated.features(adapted.adapted if isinstance(adapted, Scaled) else None, inputs)
