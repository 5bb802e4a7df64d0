"""Labelling new images with a trained model and a few examples of each class."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import jax
import numpy as np

from fewshot_jax import heads
from fewshot_jax.errors import UserError
from fewshot_jax.model import Model
from fewshot_jax.task import Examples, to_float

logger = logging.getLogger(__name__)

MAX_SUPPORT = 2000

# uint8 [n, size, size, channels] -> (each image's class name, the softmax probability of that class)
Classifier = Callable[[np.ndarray], tuple[list[str], np.ndarray]]


def fit_classifier(model: Model, images: np.ndarray, labels: Sequence[str]) -> Classifier:
    """Adapts `model` to `images`, which `read_image` has read with `model.preprocessing`.

    The classifier is never transductive. A linear head that is too narrow gives way to NIL.
    """
    names, targets = np.unique(labels, return_inverse=True)
    if len(names) < 2:
        raise UserError(f"The support set has {len(names)} class: give examples of at least two.")
    if len(images) > MAX_SUPPORT:
        raise UserError(f"The support set has {len(images)} images: give at most {MAX_SUPPORT}.")
    try:
        learner = model.tester(len(names))
    except UserError:
        logger.info("The linear head has too few outputs, so the nearest class by cosine answers.")
        learner = model.tester(len(names), heads.Cosine.name)
    if learner.transductive:
        learner = dataclasses.replace(learner, norm="support")

    support = Examples(to_float(jax.numpy.asarray(images)), jax.numpy.asarray(targets), ways=len(names))
    adapted = jax.jit(learner.adapt)(model.variables, support, jax.random.key(0))
    predict = jax.jit(lambda adapted, queries: jax.nn.softmax(learner.predict(adapted, to_float(queries))))

    def classify(queries: np.ndarray) -> tuple[list[str], np.ndarray]:
        probabilities = np.asarray(predict(adapted, queries))
        return names[probabilities.argmax(axis=1)].tolist(), probabilities.max(axis=1)

    return classify
