"""A few gradient steps on every block of a sentence encoder, which pull each class's texts together."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from fewshot_jax import inner
from fewshot_jax.data.sequences import bucket, stacked
from fewshot_jax.inner.loop import Hyper, Problem
from fewshot_jax.model import Model
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.task import Examples

# Chosen on SST-2, TREC and TweetEval's emotions. A wider encoder gets a lower rate, in proportion.
_RATE, _WIDTH, _PASSES, _BATCH = 2e-4, 384, 3, 16
_MOST_STEPS, _LONGEST = 50, 96


def length_for(tokens: Sequence[np.ndarray]) -> int:
    """Where the steps cut the texts: most fit whole, and one long text does not slow them all."""
    return min(_LONGEST, bucket(int(np.quantile(list(map(len, tokens)), 0.7))))


def stepped(model: Model, tokens: Sequence[np.ndarray], targets: np.ndarray, length: int) -> Model:
    """The model after Adam's steps on `pair_similarity`, for texts as they are stored and their classes."""
    assert model.network is not None
    encoder: Any = model.network.architecture
    params, random = model.variables["params"], np.random.default_rng(0)
    blocks = params["early"] | params["penult"]
    stem, weights = jax.device_put(({"stem": blocks.pop("stem")}, blocks))
    loop = inner.InnerLoop(1, inner.adam(_RATE * _WIDTH / encoder.width))
    backbone, state = model.network.backbone(encoder.depth), loop.update.start({}, weights)
    ids, count = stacked([each[:length] for each in tokens], length), len(tokens)
    passes = [np.array_split(random.permutation(count), math.ceil(count / _BATCH)) for _ in range(_PASSES)]
    batches = [rows for each in passes for rows in each][:_MOST_STEPS]
    for index, rows in enumerate(tqdm(batches, "Tuning", leave=False, disable=None)):
        kept, rows = np.arange(_BATCH) < len(rows), np.resize(rows, _BATCH)
        batch = Examples(ids[rows], np.int32(targets[rows]), kept)  # type: ignore[arg-type]
        weights, state = jax.block_until_ready(_step(loop, backbone, stem, weights, state, batch, index))
    changed = jax.device_get(weights)
    params = {
        name: {key: changed.get(key, old) for key, old in part.items()} for name, part in params.items()
    }
    return dataclasses.replace(model, variables=model.variables | {"params": params})


@functools.partial(jax.jit, static_argnums=(0, 1))
def _step(
    loop: inner.InnerLoop,
    backbone: Backbone,
    stem: Tree,
    weights: Tree,
    state: Any,
    batch: Examples,
    index: int,
) -> tuple[Tree, Any]:
    def loss(weights: Tree, *_: Any) -> tuple[jax.Array, None]:
        features = backbone.apply({"early": stem, "penult": weights}, {}, batch.inputs)
        return inner.pair_similarity(batch.with_inputs(features), features), None

    return loop.step(Problem(weights, Hyper({}, {}), None, loss), weights, state, index, False)[:2]
