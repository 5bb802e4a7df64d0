"""A prompted model's logits for one fixed set of demonstrations."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fewshot_jax.evaluation.batched import Batched
from fewshot_jax.learner import Learner
from fewshot_jax.model import Model
from fewshot_jax.task import Examples


@functools.partial(jax.jit, static_argnums=0)
def _adapt(learner: Learner, variables: Any, support: Examples) -> Any:
    return learner.adapt(variables, support, jax.random.key(0))


@functools.cache
def _predictor(learner: Learner) -> Any:
    return lambda adapted, inputs: learner.predict(adapted, inputs)


def logits(model: Model, support: Examples, queries: Sequence[np.ndarray]) -> np.ndarray:
    """[queries, options]"""
    adapted = _adapt(model.learner, model.variables, support)
    return np.array(Batched(_predictor(model.learner), adapted, encoding=model.encoding).each(queries))
