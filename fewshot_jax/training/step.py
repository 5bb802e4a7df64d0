"""The compiled part of training: outer steps for several seeds at once."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from fewshot_jax.data.augment import Augmentation
from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.data.episodes import Episodes, trim_padding
from fewshot_jax.learner import Learner, Report, Variables
from fewshot_jax.parallel import Parallel, patient_jit
from fewshot_jax.task import Metrics, Task, as_floats

# Episodes use one random stream for each split.
_INIT_STREAM, _TASK_STREAM = len(SPLITS), len(SPLITS) + 1


class TrainState(NamedTuple):
    variables: Variables
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """Step `s` of a seed trains on that seed's episodes `s * tasks_per_batch` onwards."""

    learner: Learner
    optimizer: optax.GradientTransformation
    episodes: Episodes
    tasks_per_batch: int = 4
    augmentation: Augmentation = dataclasses.field(default_factory=Augmentation)
    parallel: Parallel = dataclasses.field(default_factory=Parallel.create)

    def __post_init__(self) -> None:
        self.parallel.require_even_share(self.tasks_per_batch)
        self._init.eval_shape(np.uint32(0))  # A learner that cannot be built fails here, before compiling.

    def init(self, seed: int) -> TrainState:
        return jax.device_get(self._init(np.uint32(seed)))

    def stack(self, states: Sequence[TrainState]) -> TrainState:
        """The states of several seeds as one, on the devices."""
        return self.parallel.replicate(jax.tree.map(lambda *leaves: np.stack(leaves), *states))

    def batches(self, seeds: Sequence[int], start: int, stop: int, steps_per_call: int = 1) -> Iterator[Any]:
        """The input of `update` for steps `start` to `stop`, with leading axes [steps, seeds, tasks]."""
        first, count = start * self.tasks_per_batch, (stop - start) * self.tasks_per_batch

        def arrange(*per_seed: np.ndarray) -> np.ndarray:
            shape = (-1, steps_per_call, self.tasks_per_batch)
            return np.stack([leaf.reshape(shape + leaf.shape[1:]) for leaf in per_seed], axis=2)

        indices = np.arange(first, first + count, dtype=np.int32)
        drawn = [
            (self.episodes.draw(s, first, count), (np.full(count, s, np.uint32), indices)) for s in seeds
        ]
        arranged = jax.tree.map(arrange, *drawn)
        for call in range((stop - start) // steps_per_call):
            rows, numbers = jax.tree.map(lambda leaf, call=call: leaf[call], arranged)
            yield self.parallel.share_out(trim_padding(rows), numbers, self.episodes.take)

    @functools.cached_property
    def update(self) -> Any:
        """(stacked state, batch) -> (new state, metrics [steps, seeds]). The old state is used up."""

        def steps(states: TrainState, batch: Any) -> tuple[TrainState, Metrics]:
            return jax.lax.scan(
                lambda states, one: self.parallel.map(self._step, states, *one), states, batch
            )

        return patient_jit(self.parallel.on_each_device(steps, task_axis=2), donate_argnums=0)

    @functools.cached_property
    def _init(self) -> Any:
        def init(seed: jax.Array) -> TrainState:
            key = jax.random.fold_in(jax.random.key(seed), _INIT_STREAM)
            variables = self.learner.init(key, as_floats(self.episodes.blank()))
            return TrainState(variables, self.optimizer.init(variables["params"]))

        return jax.jit(init)

    def _step(self, state: TrainState, tasks: Task, numbers: Any) -> tuple[TrainState, Metrics]:
        def loss(params: Any, task: Task, seed: jax.Array, index: jax.Array) -> tuple[jax.Array, Report]:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _TASK_STREAM), index)
            augment_key, key = jax.random.split(key)
            task = self.augmentation(as_floats(task), augment_key)
            return self.learner.loss(state.variables | {"params": params}, task, key)

        params = state.variables["params"]
        gradient, report = self.parallel.mean_gradient(loss, params, tasks, *numbers)
        updates, optimizer = self.optimizer.update(gradient, state.optimizer, params)
        variables = state.variables | report.state | {"params": optax.apply_updates(params, updates)}
        return TrainState(variables, optimizer), report.metrics | {"gradient_norm": optax.tree.norm(gradient)}
