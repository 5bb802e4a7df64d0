"""The compiled part of training: outer steps for several seeds at once."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fewshot_jax.data.dataset import SPLITS
from fewshot_jax.data.episodes import Episodes, trim_padding
from fewshot_jax.learner import Learner, Report, Variables
from fewshot_jax.runtime.parallel import Parallel
from fewshot_jax.task import Metrics, Task

# Episodes use one random stream for each split.
_INIT_STREAM, _TASK_STREAM = len(SPLITS), len(SPLITS) + 1
_MOST_STEPS = 50  # in one call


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
    augmentation: Callable[[Task, jax.Array], Task] | None = None
    parallel: Parallel = dataclasses.field(default_factory=Parallel.create)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parallel", self.parallel.sharing(self.tasks_per_batch))
        _ = self._init  # A learner that cannot be built fails here, before compiling.

    def init(self, seed: int) -> TrainState:
        return jax.device_get(self._init[0](np.uint32(seed)))

    def require_fit(self, earlier: Variables) -> None:
        """Raises the reason if the learner cannot start from these variables."""
        jax.eval_shape(self.learner.inherit, self._init[1].variables, earlier)

    def stack(self, states: Sequence[TrainState]) -> TrainState:
        """The states of several seeds as one, on the devices."""
        return self.parallel.stack(states)

    def steps_per_call(self, seeds: int) -> int:
        """Each call allocates its working memory anew, which on a CPU costs a tenth of a large step."""
        task = self._task_shape
        if (task.support.mask is not None or self.episodes.lengths_vary) and not self.parallel.vmap:
            return 1  # The steps of a call are all padded to the largest one.
        task_bytes = (task.support.inputs.size + task.query.inputs.size) * task.query.inputs.dtype.itemsize
        step_bytes = seeds * self.tasks_per_batch * task_bytes
        return max(1, min(_MOST_STEPS, self.parallel.input_bytes // step_bytes))

    def advance(
        self,
        states: TrainState,
        seeds: Sequence[int],
        start: int,
        stop: int,
        halt: Callable[[], bool] = lambda: False,
    ) -> Iterator[tuple[TrainState, dict[str, np.ndarray]]]:
        """Takes steps `start` to `stop`, a few in each call, using up `states`. `halt` can end it sooner.

        Yields the newest states, which may still be in the making, and metrics [steps, seeds] of the
        steps that have finished since the last yield.
        """
        pending: list[tuple[Metrics, int]] = []

        def finished() -> dict[str, np.ndarray]:
            metrics, steps = pending.pop(0)
            return {name: np.asarray(values)[:steps] for name, values in metrics.items()}

        for batch, steps in self.batches(seeds, start, stop):
            states, metrics = self._update(states, np.int32(steps), batch)
            pending.append((metrics, steps))
            if len(pending) > 1:  # Stay one call ahead of the devices, and no more.
                yield states, finished()
            if halt():
                break
        yield states, finished()

    def batches(self, seeds: Sequence[int], start: int, stop: int) -> Iterator[tuple[Any, int]]:
        """Tasks with leading axes [steps, seeds, tasks], and how many of those steps to take."""
        per_call = self.steps_per_call(len(seeds))
        calls = range(start, stop, per_call)
        first, count = start * self.tasks_per_batch, len(calls) * per_call * self.tasks_per_batch

        def arrange(*per_seed: np.ndarray) -> np.ndarray:
            shape = (len(calls), per_call, self.tasks_per_batch)
            return np.stack([leaf.reshape(shape + leaf.shape[1:]) for leaf in per_seed], axis=2)

        indices = np.arange(first, first + count, dtype=np.int32)
        drawn = [
            (self.episodes.draw(s, first, count), (np.full(count, s, np.uint32), indices)) for s in seeds
        ]
        arranged = jax.tree.map(arrange, *drawn)
        for call, step in enumerate(calls):
            rows, numbers = jax.tree.map(operator.itemgetter(call), arranged)
            yield (
                self.parallel.share_out(trim_padding(rows), numbers, self.episodes.take_for(rows)),
                min(per_call, stop - step),
            )

    @functools.cached_property
    def _update(self) -> Any:
        def update(states: TrainState, steps: jax.Array, batch: Any) -> tuple[TrainState, Metrics]:
            # Steps past the count are skipped, so that a shorter call runs the very same program.
            def step(states: TrainState, numbered: Any) -> tuple[TrainState, Metrics]:
                number, inputs = numbered
                taken = jax.jit(lambda: self.parallel.map(self._step, states, *inputs))
                blank = jax.tree.map(jnp.zeros_like, taken.eval_shape()[1])
                return jax.lax.cond(number < steps, taken, lambda: (states, blank))

            return jax.lax.scan(step, states, (jnp.arange(len(jax.tree.leaves(batch)[0])), batch))

        return jax.jit(self.parallel.on_each_device(update, shared=2, task_axis=2), donate_argnums=0)

    @functools.cached_property
    def _task_shape(self) -> Task:
        return jax.eval_shape(self.episodes.blank)

    @functools.cached_property
    def _init(self) -> tuple[Callable[[Any], TrainState], TrainState]:
        """A seed's first state, and its shapes."""

        def init(seed: jax.Array) -> TrainState:
            key = jax.random.fold_in(jax.random.key(seed), _INIT_STREAM)
            variables = self.learner.init(key, self.episodes.encoding.floats(self.episodes.blank()))
            return TrainState(variables, self.optimizer.init(variables["params"]))

        # Pretrained weights go in as arguments. As constants, they would be compiled in and cached.
        traced, shapes = jax.make_jaxpr(init, return_shape=True)(np.uint32(0))
        run = jax.jit(functools.partial(jax.core.eval_jaxpr, traced.jaxpr))
        return lambda seed: jax.tree.unflatten(jax.tree.structure(shapes), run(traced.consts, seed)), shapes

    def _step(self, state: TrainState, tasks: Task, numbers: Any) -> tuple[TrainState, Metrics]:
        def loss(params: Any, task: Task, seed: jax.Array, index: jax.Array) -> tuple[jax.Array, Report]:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _TASK_STREAM), index)
            augment_key, key = jax.random.split(key)
            task = self.episodes.encoding.floats(task)
            task = self.augmentation(task, augment_key) if self.augmentation else task
            return self.learner.loss(state.variables | {"params": params}, task, key)

        params = state.variables["params"]
        gradient, report = self.parallel.mean_gradient(loss, params, tasks, *numbers)
        updates, optimizer = self.optimizer.update(gradient, state.optimizer, params)
        variables = state.variables | report.state | {"params": optax.apply_updates(params, updates)}
        norms = {"gradient_norm": optax.tree.norm(gradient), "update_norm": optax.tree.norm(updates)}
        return TrainState(variables, optimizer), report.metrics | norms
