"""Picking from, merging and perturbing nested dictionaries of parameters."""

import fnmatch
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

Weights = dict[str, Any]


def select(weights: Weights, patterns: Sequence[str]) -> Weights:
    """The arrays whose path, or the path of one of whose parents, matches a pattern."""
    return unflatten_dict(
        {
            path: leaf
            for path, leaf in flatten_dict(weights).items()
            if any(fnmatch.fnmatchcase("/".join(path) + "/", f"{pattern}/*") for pattern in patterns)
        }
    )


def overlay(selected: Weights, weights: Weights) -> Weights:
    """`weights` with the arrays of `selected` in place of its own."""
    return unflatten_dict(flatten_dict(weights, keep_empty_nodes=True) | flatten_dict(selected))


def noise_like(key: jax.Array, tree: Any, draw: Callable[..., jax.Array] = jax.random.normal) -> Any:
    """Random arrays. Adding classes to a last axis leaves the other classes' draws as they are."""
    leaves, structure = jax.tree.flatten(tree)
    drawn = (
        draw(jax.random.fold_in(key, i), leaf.shape[::-1], leaf.dtype).T for i, leaf in enumerate(leaves)
    )
    return jax.tree.unflatten(structure, drawn)


def random_signs(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    """1 or -1. Generating random bits is slow on a CPU, so each word gives 32 signs."""
    size = math.prod(shape)
    words = jax.random.bits(key, (math.ceil(size / 32),), jnp.uint32)
    return 1 - 2 * jnp.unpackbits(words.view(jnp.uint8))[:size].reshape(shape).astype(dtype)
