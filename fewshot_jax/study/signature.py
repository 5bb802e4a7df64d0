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

from fewshot_jax.config.plan import Plan
from fewshot_jax.learner import Learner
from fewshot_jax.nets import conv4
from fewshot_jax.nets.own import names_code, source_of
from fewshot_jax.task import Examples, Task
from fewshot_jax.weights import noise_like

_WAYS, _SHOTS, _SIDE = 3, 2, 16
_TOLERANCE = 1e-4  # Far above float64's differences between machines.


def signature(config: ConfigDict) -> list[float]:
    """Each stage's loss, meta-gradient and test loss on one made-up task, with a tiny backbone."""
    plan, name = Plan.of(config, conv4(2, tuned=False, pools=config.model.pools)), config.model.backbone
    numbers = [number for stage in plan.stages for number in _measure(stage.learner)]
    return numbers + ([zlib.crc32(source_of(name))] if names_code(name) else [])


def agree(first: Sequence[float], second: Sequence[float]) -> bool:
    return len(first) == len(second) and np.allclose(first, second, _TOLERANCE, 1e-9, equal_nan=True)


@functools.cache
def _measure(learner: Learner) -> list[float]:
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

    images = np.random.default_rng(0).random((2, _WAYS * _SHOTS, _SIDE, _SIDE, 3))
    with jax.enable_x64():
        task = Task(
            *(Examples(jnp.array(each), jnp.arange(len(each)) // _SHOTS, ways=_WAYS) for each in images)
        )
        quickly = jax.jit(measure, compiler_options={"xla_backend_optimization_level": 0})
        return [float(number) for number in quickly(task)]
