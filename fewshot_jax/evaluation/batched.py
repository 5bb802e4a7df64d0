"""Runs a function of single inputs over many, in batches of one shape on every device."""

import collections
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from fewshot_jax.data.encoding import Encoding
from fewshot_jax.data.sequences import bucket, stacked
from fewshot_jax.runtime.parallel import Parallel

_ACCELERATOR_BATCH = 64  # Times a CPU's.
_MOST_INPUTS = 100
THREADS = min(8, os.cpu_count() or 1)


class Batched:
    """`function(state, inputs)` for any number of inputs, which are stored ones if there is an `encoding`.

    One compiled program serves all of a shape, so no output depends on the others' number or order.
    Without `parallel`, it suits calls of any size: on a CPU, small batches run side by side on one device,
    and a lone batch has all the cores to itself. A function that takes stored inputs as they are names their
    encoding as `sized_as`, which decides the batches' size.
    """

    def __init__(
        self,
        function: Callable[[Any, jax.Array], Any],
        state: Any,
        parallel: Parallel | None = None,
        encoding: Encoding | None = None,
        sized_as: Encoding | None = None,
    ) -> None:
        is_cpu = jax.default_backend() == "cpu"
        self._parallel = parallel or Parallel.create(devices=1 if is_cpu else None)
        self._is_threaded = parallel is None and self._parallel.devices == 1
        self._function, self._state, self._encoding = function, self._parallel.replicate(state), encoding
        factor = (1 if self._is_threaded else 4) if is_cpu else _ACCELERATOR_BATCH
        self._values = factor * (encoding or sized_as or Encoding).batch_values

    def __call__(
        self, inputs: Any, take: Callable[[np.ndarray], Any] | None = None, most: int = _MOST_INPUTS
    ) -> Any:
        """The outputs, which may be a pytree. With `take`, the inputs are `take(inputs)`, batch by batch."""
        rows, take = (np.arange(len(inputs)), inputs.__getitem__) if take is None else (inputs, take)

        def run(batch: np.ndarray) -> Any:
            return jax.device_get(_run(*self._arguments(batch, take)))

        first, *rest = self._batches(rows, take, most)
        outputs = [run(first)]  # It compiles the program for the rest.
        with ThreadPoolExecutor(THREADS) as pool:
            outputs += (pool.map if self._is_threaded else map)(run, rest)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *outputs)

    def each(self, inputs: Sequence[np.ndarray], are_sequences: bool = True) -> list[Any]:
        """Each input's own outputs. A sequence is padded to its bucket, whatever the others' lengths.

        A lone sequence fills no batch, which is several times as quick and changes only the rounding.
        """
        most = 1 if are_sequences and len(inputs) == 1 else _MOST_INPUTS
        groups = collections.defaultdict(list)
        for row, one in enumerate(inputs):
            groups[bucket(len(one)) if are_sequences else len(one)].append(row)
        found: dict[int, Any] = {}
        for length, rows in groups.items():
            leaves, tree = jax.tree.flatten(self(stacked([inputs[row] for row in rows], length), most=most))
            found |= dict(
                zip(rows, (jax.tree.unflatten(tree, own) for own in zip(*leaves, strict=True)), strict=True)
            )
        return [found[row] for row in range(len(inputs))]

    def program(self, example: np.ndarray) -> jax.stages.Lowered:
        """What runs for inputs like `example`. Later calls reuse its tracing."""
        take = example[None].__getitem__
        return _run.lower(*self._arguments(self._batches(np.zeros(1, int), take)[0], take))

    def fingerprint(self, program: jax.stages.Lowered) -> bytes:
        """Identifies what is computed: the program itself, and its state."""
        return digest(self._state, f"{jax.default_backend()} {program.as_text()}")

    def _batches(
        self, rows: np.ndarray, take: Callable[[np.ndarray], Any], most: int = _MOST_INPUTS
    ) -> np.ndarray:
        count = max(1, min(most, self._values // take(rows[:1]).size))
        return batches(rows, self._parallel.devices * count)

    def _arguments(self, batch: np.ndarray, take: Callable[[np.ndarray], Any]) -> tuple[Any, ...]:
        inputs = self._parallel.share_out_inputs(batch, take)
        return self._function, self._parallel, self._encoding, self._state, inputs


def digest(arrays: Any, heading: str = "") -> bytes:
    """What identifies the values in a tree."""
    found = hashlib.sha256(heading.encode())
    for array in jax.tree.leaves(arrays):
        found.update(np.ravel(array).view(np.uint8).data)
    return found.digest()


def batches(items: np.ndarray, size: int) -> np.ndarray:
    """[batches, size]. The last item fills up the last batch, so that all have one shape."""
    return np.pad(items, (0, -len(items) % size), mode="edge").reshape(-1, size)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    function: Callable[..., Any],
    parallel: Parallel,
    encoding: Encoding | None,
    state: Any,
    inputs: jax.Array,
) -> Any:
    def on_device(state: Any, inputs: jax.Array) -> Any:
        return parallel.gather(function(state, encoding.to_float(inputs) if encoding else inputs))

    return parallel.on_each_device(on_device)(state, inputs)
