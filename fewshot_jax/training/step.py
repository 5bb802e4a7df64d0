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
from fewshot_jax.evaluation.embeddings import Embeddings
from fewshot_jax.learner import Embedding, Learner, Report, Variables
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
    _embeddings: list[Embeddings] = dataclasses.field(default_factory=list, init=False)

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

        for batch, steps in self.batches(seeds, start, stop, self._inputs(states)):
            states, metrics = self._update(states, np.int32(steps), batch)
            pending.append((metrics, steps))
            if len(pending) > 1:  # Stay one call ahead of the devices, and no more.
                yield states, finished()
            if halt():
                break
        yield states, finished()

    def batches(
        self, seeds: Sequence[int], start: int, stop: int, inputs: Embeddings | None = None
    ) -> Iterator[tuple[Any, int]]:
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
                self.parallel.share_out(
                    trim_padding(rows), numbers, (inputs or self.episodes).take_for(rows)
                ),
                min(per_call, stop - step),
            )

    def _inputs(self, states: TrainState) -> Embeddings | None:
        if self._split and not self._embeddings:
            variables = jax.tree.map(
                lambda leaf: np.array(leaf)[0], self.learner.embedding_variables(states.variables)
            )
            self._embeddings.append(Embeddings(self._split[0], variables, self.episodes, self.parallel))
        return next(iter(self._embeddings), None)

    @functools.cached_property
    def _split(self) -> tuple[Embedding, Learner] | None:
        """A first stage that runs once for each input, if there is one, and the learner that follows it."""
        is_fixed = self.learner.trains_on_embeddings and not self.augmentation
        return self.learner.split_embedding() if is_fixed else None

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
        def loss(trained: Any, task: Task, seed: jax.Array, index: jax.Array) -> tuple[jax.Array, Report]:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _TASK_STREAM), index)
            augment_key, key = jax.random.split(key)
            variables = state.variables | {"params": params | trained}
            if self._split:
                return self._split[1].loss(variables, task, key)
            task = self.episodes.encoding.floats(task)
            task = self.augmentation(task, augment_key) if self.augmentation else task
            return self.learner.loss(variables, task, key)

        def own(tree: dict[str, Any]) -> dict[str, Any]:
            return {name: part for name, part in tree.items() if name not in self.learner.frozen_params}

        params = state.variables["params"]
        gradient, report = self.parallel.mean_gradient(loss, own(params), tasks, *numbers)
        whole = optax.tree.zeros_like(params) | gradient
        updates, optimizer = self.optimizer.update(whole, state.optimizer, params)
        params = params | optax.apply_updates(own(params), updates := own(updates))
        variables = state.variables | report.state | {"params": params}
        norms = {"gradient_norm": optax.tree.norm(gradient), "update_norm": optax.tree.norm(updates)}
        return TrainState(variables, optimizer), report.metrics | norms
