"""The precision of a frozen transformer's matrix products. No other module decides it."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from fewshot_jax.errors import require_choice

PRECISIONS = ("auto", "float32", "bfloat16")


def chosen(precision: str) -> str:
    """`auto` is bfloat16 on a processor with instructions for it. Any other would only be slower with it."""
    require_choice("precision", precision, PRECISIONS)
    if precision != "auto":
        return precision
    return "bfloat16" if jax.default_backend() == "cpu" and _has_bfloat16() else "float32"


def in_precision(params: Any, precision: str) -> Any:
    """A transformer's parameters, with its linear layers' kernels in that precision."""
    if precision == "float32":
        return params
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(jnp.bfloat16) if path[-1].key == "kernel" else leaf, params
    )


@functools.cache
def _has_bfloat16() -> bool:
    with contextlib.suppress(OSError):
        return bool(re.search(r"\bavx512_bf16\b", Path("/proc/cpuinfo").read_text()))
    return False
