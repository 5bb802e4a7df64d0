"""Runs a function of single inputs over many, in batches of one shape on every device."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fewshot_jax.data.encoding import Encoding
from fewshot_jax.runtime.parallel import Parallel

# The input values of one device's batch. A CPU is quickest while the activations stay in its cache.
_CPU_VALUES, _ACCELERATOR_VALUES = 4 * 224 * 224 * 3, 64 * 224 * 224 * 3
_MOST_INPUTS = 100


class Batched:
    """`function(state, inputs)` for any number of inputs, which are stored ones if there is an `encoding`.

    One compiled program serves them all, so an output does not depend on the number or order of the others.
    """

    def __init__(
        self,
        function: Callable[[Any, jax.Array], jax.Array],
        state: Any,
        parallel: Parallel,
        encoding: Encoding | None = None,
    ) -> None:
        self._function, self._state, self._parallel = function, parallel.replicate(state), parallel
        self._encoding = encoding

    def __call__(self, inputs: Any, take: Callable[[np.ndarray], Any] | None = None) -> np.ndarray:
        """With `take`, the inputs are `take(inputs)`, fetched batch by batch."""
        rows, take = (np.arange(len(inputs)), inputs.__getitem__) if take is None else (inputs, take)
        outputs = [np.asarray(_run(*arguments)) for arguments in self._calls(rows, take)]
        return np.concatenate(outputs)[: len(rows)]

    def program(self, example: np.ndarray) -> jax.stages.Lowered:
        """What runs for inputs like `example`. Later calls reuse its tracing."""
        return _run.lower(*next(self._calls(np.zeros(1, int), example[None].__getitem__)))

    def fingerprint(self, program: jax.stages.Lowered) -> bytes:
        """Identifies what is computed: the program itself, and its state."""
        digest = hashlib.sha256(f"{jax.default_backend()} {program.as_text()}".encode())
        for array in jax.tree.leaves(self._state):
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()

    def _calls(self, rows: np.ndarray, take: Callable[[np.ndarray], Any]) -> Iterator[tuple[Any, ...]]:
        budget = _CPU_VALUES if jax.default_backend() == "cpu" else _ACCELERATOR_VALUES
        size = self._parallel.devices * max(1, min(_MOST_INPUTS, budget // take(rows[:1]).size))
        for batch in batches(rows, size):
            yield (
                self._function,
                self._parallel,
                self._encoding,
                self._state,
                self._parallel.share_out_inputs(batch, take),
            )


def batches(items: np.ndarray, size: int) -> np.ndarray:
    """[batches, size]. The last item fills up the last batch, so that all have one shape."""
    return np.pad(items, (0, -len(items) % size), mode="edge").reshape(-1, size)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    function: Callable[..., jax.Array],
    parallel: Parallel,
    encoding: Encoding | None,
    state: Any,
    inputs: jax.Array,
) -> jax.Array:
    def on_device(state: Any, inputs: jax.Array) -> jax.Array:
        return parallel.gather(function(state, encoding.to_float(inputs) if encoding else inputs))

    return parallel.on_each_device(on_device)(state, inputs)
