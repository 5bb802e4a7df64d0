"""How work on single tasks is batched and spread over devices. No other module decides this."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.task import Task

_AXIS = "tasks"


@dataclasses.dataclass(frozen=True)
class Parallel:
    """Tasks are shared out among the devices, and each device batches its own by `vmap` or by a loop."""

    mesh: Mesh
    vmap: bool

    @classmethod
    def create(cls, batching: str = "auto", devices: int | None = None) -> Parallel:
        """Uses the devices of all processes, or the first `devices` of them.

        Under `vmap`, adapted weights make grouped convolutions, and the activations of many tasks
        outgrow the cache. A CPU is slow at both, so `auto` loops there.
        """
        require_choice("train.batching", batching, ("auto", "vmap", "loop"))
        vmap = jax.default_backend() != "cpu" if batching == "auto" else batching == "vmap"
        return cls(Mesh(np.array(jax.devices()[:devices]), (_AXIS,)), vmap)

    @property
    def devices(self) -> int:
        return self.mesh.size

    @property
    def input_bytes(self) -> int:
        """How many bytes of images one call should carry to all the devices."""
        return self.devices * (2**24 if self.mesh.devices.flat[0].platform == "cpu" else 2**28)

    def sharing(self, tasks: int) -> Parallel:
        """The same on the most devices that can share `tasks` evenly, as many in each process."""
        devices = list(self.mesh.devices.flat)
        by_process = [list(own) for _, own in itertools.groupby(devices, lambda each: each.process_index)]
        if tasks % len(by_process):
            raise UserError(
                f"{tasks} tasks per batch cannot be shared evenly among {len(by_process)} processes: "
                f"set train.tasks_per_batch to a multiple of {len(by_process)}."
            )
        count = largest_divisor(tasks // len(by_process), at_most=min(map(len, by_process)))
        used = np.array([device for own in by_process for device in own[:count]])
        return dataclasses.replace(self, mesh=Mesh(used, (_AXIS,)))

    def map(self, function: Callable[..., Any], *stacked: Any) -> Any:
        """Applies `function` along the first axis of its arguments, on one device."""
        if len(jax.tree.leaves(stacked)[0]) == 1:
            only = jax.tree.map(lambda leaf: leaf[0], stacked)
            return jax.tree.map(lambda leaf: leaf[None], function(*only))
        if self.vmap:
            return jax.vmap(function)(*stacked)
        return jax.lax.map(lambda arguments: function(*arguments), stacked)

    def mean_gradient(self, loss: Callable[..., tuple[jax.Array, Any]], params: Any, *stacked: Any) -> Any:
        """The gradient and extras of `loss(params, *task)`, averaged over every device's tasks."""

        def mean(function: Callable[..., Any], params: Any) -> Any:
            each = self.map(lambda *task: function(params, *task), *stacked)
            return jax.tree.map(lambda leaf: leaf.mean(axis=0), each)

        if self.vmap:
            local = jax.grad(lambda params: mean(loss, params), has_aux=True)(params)
        else:  # Differentiating inside the loop keeps one task's activations at a time.
            local = mean(jax.grad(loss, has_aux=True), params)
        return jax.lax.pmean(local, _AXIS)

    def gather(self, tree: Any) -> Any:
        """Joins all devices' results along the first axis."""
        return jax.lax.all_gather(tree, _AXIS, tiled=True)

    def on_each_device(
        self, function: Callable[..., Any], shared: int = 1, task_axis: int = 0
    ) -> Callable[..., Any]:
        """Runs `function(*shared, batch)` on each device's share of `batch`. All must return the same."""
        specs = (*[PartitionSpec()] * shared, _sharded_at(task_axis))
        return jax.shard_map(function, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)

    def replicate(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: self._place(np.asarray(leaf), PartitionSpec()), tree)

    def stack(self, trees: Sequence[Any]) -> Any:
        """Several trees as one with a new first axis, on every device."""
        return self.replicate(jax.tree.map(lambda *leaves: np.stack(leaves), *trees))

    def share_out(self, rows: Task, extras: Any, take: Callable[[np.ndarray], Any]) -> tuple[Task, Any]:
        """Places drawn episodes on the devices, with `extras` for each and `take(rows)` for inputs.

        The last leading axis is shared out, and a process takes only the inputs of its own devices.
        """
        axis = rows.support.inputs.ndim - 2
        task, extras = jax.tree.map(lambda leaf: self._place(leaf, _sharded_at(axis)), (rows, extras))
        inputs = (self.share_out_inputs(part.inputs, take, axis) for part in (rows.support, rows.query))
        return task.with_inputs(*inputs), extras

    def share_out_inputs(self, rows: Any, take: Callable[[np.ndarray], Any], axis: int = 0) -> jax.Array:
        shape = rows.shape + take(rows.ravel()[:1]).shape[1:]
        sharding = NamedSharding(self.mesh, _sharded_at(axis))

        def own_inputs(share: Any) -> Any:
            return take(rows[share[: rows.ndim]])

        return jax.make_array_from_callback(shape, sharding, own_inputs)

    def _place(self, array: np.ndarray, spec: PartitionSpec) -> jax.Array:
        return jax.make_array_from_callback(array.shape, NamedSharding(self.mesh, spec), array.__getitem__)


def largest_divisor(number: int, at_most: int) -> int:
    return max(count for count in range(1, at_most + 1) if number % count == 0)


def _sharded_at(axis: int) -> PartitionSpec:
    return PartitionSpec(*[None] * axis, _AXIS)
