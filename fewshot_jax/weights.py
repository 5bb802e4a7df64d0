"""Picking from, merging and perturbing nested dictionaries of parameters."""

import fnmatch
from collections.abc import Sequence
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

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


def noise_like(key: jax.Array, tree: Any) -> Any:
    """Standard normal arrays. Adding classes to a last axis leaves the other classes' draws as they are."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(
        structure,
        (
            jax.random.normal(jax.random.fold_in(key, index), leaf.shape[::-1], leaf.dtype).T
            for index, leaf in enumerate(leaves)
        ),
    )
