"""The model for a classifier: the default for its inputs, in a form that can cope with its support set."""

import logging
import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fewshot_jax import heads
from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.data.kinds import kind_of
from fewshot_jax.data.loading import encoding_as_features
from fewshot_jax.errors import UserError
from fewshot_jax.learners import Composed
from fewshot_jax.learners.calibrated import Calibrated
from fewshot_jax.model import DEFAULT, DEFAULT_METHOD, FEATURES, Model
from fewshot_jax.nets.hub import SENTENCE_ENCODER
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples

logger = logging.getLogger(__name__)

DEFAULTS = {"images": DEFAULT, "texts": SENTENCE_ENCODER, "clips": "openai/whisper-base"}
DEFAULT_FOR_NAMES = "google/siglip-base-patch16-224"
MOST_CLASSES = 2000
MOST_EXAMPLES, MOST_FOR_OTHER_METHODS = 50_000, 2000
# Their time and memory grow in proportion to the examples.
_SCALABLE = tuple(head.name for head in (heads.Selected, heads.ShrinkageLDA, heads.Cosine, heads.Prototypes))
# The input values that pass through a backbone together: about 500 pictures of 84x84.
_MOST_VALUES = 2**20 * 10


def open_model(
    model: str | os.PathLike[str] | Model | None,
    examples: Any,
    *,
    kind: str | None = None,
    has_names: bool = False,
    method: str | None = None,
    size: int | None = None,
    precision: str = "auto",
    backbone: str | None = None,
    trust: str | Sequence[str] = (),
) -> Model:
    """`examples` are the inputs or their `Path`. A `Model` that is open already keeps its own method.

    The default model is for the `kind` of input or, without one, for that of the examples.
    """
    kind = kind or (kind_of(examples) if model in (None, FEATURES) else None)
    if isinstance(model, Model):
        opened = model
    elif model in (None, FEATURES) and kind not in DEFAULTS:
        opened = Model.of_features(encoding_as_features(examples))
    elif model == FEATURES:
        raise UserError(
            f"The model {FEATURES!r} takes rows of numbers: give a matrix, or name another model."
        )
    else:
        trusted = [*([trust] if isinstance(trust, str) else trust), method or ""]
        default = DEFAULT_FOR_NAMES if has_names and kind == "images" else DEFAULTS.get(kind or "", "")
        opened = Model.load(model or default, "best", backbone, trusted)
    opened = opened.answering()
    require_kind(opened.target, Calibrated.targets, f"A classifier on {opened.path}")
    chooses = not (method or opened is model or opened.is_trained) and isinstance(opened.learner, Composed)
    return opened.using(heads.Selected.name if chooses else method).at(size, precision)


def require_size(model: Model, examples: int, ways: int) -> None:
    most = MOST_EXAMPLES if model.method in _SCALABLE else MOST_FOR_OTHER_METHODS
    if examples > most:
        remedy = f", or {MOST_EXAMPLES:,} with the auto method" * (most < MOST_EXAMPLES)
        raise UserError(f"The support set has {examples:,} examples: give at most {most:,}{remedy}.")
    if ways > MOST_CLASSES:
        raise UserError(f"There are {ways:,} classes: give at most {MOST_CLASSES:,}.")


def suited(model: Model, items: Sequence[Any], targets: np.ndarray, ways: int) -> Model:
    """The model, or else the nearest that can tell so many classes apart in bounded memory."""
    model, encoding = _with_enough_ways(model, ways), model.encoding
    values = encoding.batch_values if encoding.is_sequence else math.prod(encoding.shape)
    most = max(2, _MOST_VALUES // values)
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


def _with_enough_ways(model: Model, ways: int) -> Model:
    try:
        model.tester(ways)
    except UserError:
        if not isinstance(model.learner, Composed):
            raise
        logger.info("The linear head has too few outputs, so the nearest class by cosine answers.")
        return model.using(heads.Cosine.name)
    return model
