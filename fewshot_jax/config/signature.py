"""A few numbers that show whether a method still computes what it did, whatever its code looks like."""

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from fewshot_jax.config.build import BACKBONES, build_backbone
from fewshot_jax.config.history import flat, plain
from fewshot_jax.config.plan import Plan
from fewshot_jax.data import Format
from fewshot_jax.learner import Learner
from fewshot_jax.nets.weights import noise_like
from fewshot_jax.runtime.user_code import names_code, source_of
from fewshot_jax.targets import Target
from fewshot_jax.task import Examples, Task

SIGNATURE = "signature"  # In a record: what a user's own method computes.
_WAYS, _SHOTS, _SIDE, _FILTERS = 3, 2, 16, 4
_TOLERANCE = 1e-4  # Far above float64's differences between machines.


def signature(config: ConfigDict, wanted: Format | None = None) -> list[float]:
    """Each stage's loss, meta-gradient and test loss on one made-up task, with a tiny backbone."""
    (encoding, target), tiny = wanted or Plan.of(config).format, plain(flat(config))
    backbone = next(name for name in (*encoding.backbones, "mlp") if name in BACKBONES)
    tiny.model.update(backbone=backbone, filters=_FILTERS, conv="plain", dtype="float32")
    shape = tuple(min(side, _SIDE) for side in encoding.shape)
    sources = [zlib.crc32(source_of(name)) for name in [config.model.backbone] if names_code(name)]
    try:
        stages = Plan.of(config, build_backbone(tiny), Format(encoding, target)).stages
        return [number for stage in stages for number in _measure(stage.learner, shape, target)] + sources
    except Exception:  # The user's own method may not run on that backbone, or in float64.
        if not names_code(config.method.name):
            raise
        return [zlib.crc32(source_of(config.method.name)), *sources]


def agree(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two signatures are of one computation. Whole numbers are checksums, and must be equal."""
    return len(first) == len(second) and all(
        a == b if isinstance(a, int) else np.isclose(a, b, _TOLERANCE, 1e-9, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


@functools.cache
def _measure(learner: Learner, shape: tuple[int, ...], target: Target) -> list[float]:
    def measure(task: Task) -> Any:
        key = jax.random.key(0)
        variables = jax.tree.map(lambda leaf: leaf.astype(float), learner.init(key, task))
        noise = noise_like(key, variables["params"])
        params = optax.tree.add_scale(variables["params"], 0.01, noise)  # A zero would hide what follows it.

        def training_loss(params: Any) -> jax.Array:
            return learner.loss(variables | {"params": params}, task, key)[0]

        loss, gradient = jax.value_and_grad(training_loss)(params)
        tested = learner.for_testing().solve(variables | {"params": params}, task, key)["loss"]
        return loss, optax.tree.vdot(gradient, noise), tested

    inputs = np.random.default_rng(0).random((2, _WAYS * _SHOTS, *shape))
    targets, ways = target.made_up(_WAYS * _SHOTS, _WAYS)
    with jax.enable_x64():
        task = Task(*(Examples(jnp.array(each), jnp.array(targets), None, ways, target) for each in inputs))
        quickly = jax.jit(measure, compiler_options={"xla_backend_optimization_level": 0})
        return [float(number) for number in quickly(task)]
