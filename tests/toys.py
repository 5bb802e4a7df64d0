"""Small tasks, datasets and learners that the tests share."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.data import Dataset, Preprocessing, Split
from fewshot_jax.nets import Backbone
from fewshot_jax.nets.norm import Norm, channel_moments
from fewshot_jax.task import Examples, Task

KEY = np.zeros(2, np.uint32)


class DenseBlock(nn.Module):
    """Stands in for conv4's blocks where they are not the subject: it compiles ten times as fast."""

    width: int

    @nn.compact
    def __call__(self, inputs, mask):
        maps = nn.Dense(self.width, use_bias=False)(inputs.reshape(len(inputs), 1, 1, -1))
        norm = Norm(self.width)
        return jnp.tanh(norm(channel_moments(maps, mask) if norm.measures else None)(maps))


def dense(width=6):
    return Backbone.of(early=DenseBlock(width), penult=DenseBlock(width))


def random_task(seed=0, ways=3, shots=2, queries=2, shape=(4, 4, 1), real=False):
    random = np.random.default_rng(seed)

    def examples(count):
        inputs, labels = jnp.asarray(random.random((ways * count, *shape))), np.repeat(range(ways), count)
        return Examples(inputs, labels[:, None] / 2) if real else Examples(inputs, labels, ways=ways)

    return Task(examples(shots), examples(queries))


def padded(examples, extra, ways):
    """Adds masked examples that would do harm if they counted, and labels that no example has."""
    junk = 50 * np.random.default_rng(1).random((extra, *examples.inputs.shape[1:]))
    return Examples(
        jnp.concatenate([examples.inputs, junk]),
        np.concatenate([examples.targets, np.zeros_like(examples.targets[:1]).repeat(extra, axis=0)]),
        np.arange(len(examples.targets) + extra) < len(examples.targets),
        ways,
    )


def random_variables(learner, task, seed=0):
    """Every value is random, so that scales have both signs and no shift is zero."""
    shapes = jax.eval_shape(learner.init, KEY, task)
    random = np.random.default_rng(seed)
    dtype = task.support.inputs.dtype

    def draw(path, leaf):
        if path[0].key == "meta_gradient":
            return jnp.zeros(leaf.shape, dtype)
        values = random.normal(0, 0.5, leaf.shape)
        return jnp.asarray(0.5 + values**2 if path[-1].key == "variance" else values, dtype)

    return jax.tree.map_with_path(draw, shapes)


def logits(learner, variables, task):
    def run(variables, task):
        return learner.predict(
            learner.adapt(variables, task.support, KEY), task.query.inputs, task.query.mask
        )

    return np.asarray(jax.jit(run)(variables, task))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def assert_close(actual, expected, tolerance):
    actual, expected = flat(actual), flat(expected)
    assert np.linalg.norm(expected) > 0
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def with_inner(learner, **changes):
    return dataclasses.replace(learner, inner=dataclasses.replace(learner.inner, **changes))


def blobs(sizes=(8,) * 8, side=4, name="blobs", seed=0, splits=("train", "val", "test")):
    """Each class is a random image plus noise."""
    random = np.random.default_rng(seed)

    def split(which):
        centres = np.repeat(random.uniform(60, 190, (len(sizes), side, side, 1)), sizes, axis=0)
        images = (centres + random.normal(0, 30, centres.shape)).clip(0, 255).astype(np.uint8)
        return Split(images, tuple(f"{which}{i}" for i in range(len(sizes))), np.array(sizes))

    return Dataset(name, "toy", "0", {which: split(which) for which in splits}, Preprocessing(side, 1))
