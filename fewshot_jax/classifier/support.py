"""A support set's labels and copies, and a model that can cope with it."""

import hashlib
import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fewshot_jax import heads
from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.errors import UserError
from fewshot_jax.learners import Composed
from fewshot_jax.model import DEFAULT_METHOD, Model
from fewshot_jax.task import Examples

logger = logging.getLogger(__name__)

MAX_SUPPORT = 2000
# The input values that pass through a backbone together: about 500 pictures of 84x84.
_MOST_VALUES = 2**20 * 10


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each label's index among them."""
    if len({isinstance(label, str) for label in labels.tolist()}) > 1:
        raise UserError("The labels mix text and numbers: give only one kind.")
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise UserError(f"The support set has {len(classes)} class: give examples of at least two.")
    if len(labels) > MAX_SUPPORT:
        raise UserError(f"The support set has {len(labels)} examples: give at most {MAX_SUPPORT}.")
    return classes, targets.astype(np.int32)


def unused_label(classes: np.ndarray) -> Any:
    if isinstance(first := classes.tolist()[0], str | bytes):
        return first[:0]
    return int(min(0, first)) - 1


def without_copies(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The first row of each input in each class. A copy that stayed would vouch for its original."""
    first: dict[tuple[int, bytes], int] = {}
    for row, (each, target) in enumerate(zip(inputs, targets.tolist(), strict=True)):
        first.setdefault((target, hashlib.sha256(each.tobytes()).digest()), row)
    return np.array(list(first.values()))


def _with_enough_ways(model: Model, ways: int) -> Model:
    try:
        model.tester(ways)
    except UserError:
        logger.info("The linear head has too few outputs, so the nearest class by cosine answers.")
        return model.using(heads.Cosine.name)
    return model


def suited(model: Model, items: Sequence[Any], targets: np.ndarray, ways: int) -> Model:
    """The model, or else the nearest that can tell so many classes apart in bounded memory."""
    model, most = _with_enough_ways(model, ways), max(2, _MOST_VALUES // math.prod(model.encoding.shape))
    learner = model.learner.for_testing()
    is_explicit = model.method not in (None, *heads.UNTRAINED)
    if len(items) <= most or is_explicit or not isinstance(learner, Composed) or learner.split_embedding():
        return model
    logger.info(
        "With over %d examples, the backbone takes no steps and normalises by a sample of them.", most
    )
    if any(pattern == "*" or pattern.startswith("head") for pattern in learner.adapts):
        model = model.using(DEFAULT_METHOD)  # Without steps, that head would learn nothing.
    rows = np.argsort(targets, kind="stable")[np.linspace(0, len(items) - 1, most).astype(int)]
    inputs = Embedder(None, {}, model.encoding).all(
        [items[row] for row in rows], "Statistics", use_cache=False
    )
    measure = jax.jit(model.using(heads.Cosine.name).learner.inductive().adapt)
    sample = Examples(model.encoding.to_float(inputs), targets[rows], ways=ways)  # type: ignore[arg-type]
    adapted = jax.device_get(measure(model.variables, sample, jax.random.key(0)))
    params = model.variables["params"] | learner.backbone.own(adapted.params)
    return model.with_fixed_backbone(model.variables | {"params": params, "statistics": adapted.statistics})
