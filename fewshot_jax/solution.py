"""What an iterative solver found. Whoever holds one can say if the solver gave up."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Solved(NamedTuple):
    solution: Any
    converged: jax.Array  # bool []


def convergence(tree: Any) -> dict[str, jax.Array]:
    """If the tree holds any `Solved`: under `unconverged`, whether a solver stopped short of its solution."""
    parts = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, Solved))
    flags = [jnp.all(part.converged) for part in parts if isinstance(part, Solved)]
    return {"unconverged": ~jnp.array(flags).all()} if flags else {}
