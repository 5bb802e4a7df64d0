"""An endless, numbered list of episodes over one or more datasets."""

import dataclasses
import functools
import itertools
import logging
import math
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.data.dataset import SPLITS, Dataset, Split
from fewshot_jax.data.sampling import EpisodeShape, Pool
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples, Task

logger = logging.getLogger(__name__)

_BLOCK = 128  # Episodes drawn by one call, so that any number of them needs one compilation.
# Padding is cut to one of these shares of its capacity. Each is one more compilation.
_PADDED_SHARES = (0.25, 0.5, 1.0)
# Episodes of any shape share one copy of their inputs on the device, for as long as one of them lives.
_DEVICE_COPIES: weakref.WeakValueDictionary[tuple[Split, ...], jax.Array] = weakref.WeakValueDictionary()


class Episodes:
    """Episode `i` is a pure function of the seed, the split and `i`, so every method meets the same tasks.

    Each episode comes from one dataset, and all datasets are equally likely. They must share one format.
    """

    def __init__(self, datasets: Dataset | Sequence[Dataset], split: str, shape: EpisodeShape) -> None:
        require_choice("split", split, SPLITS)
        self.datasets = [datasets] if isinstance(datasets, Dataset) else list(datasets)
        self.split, self.shape, (self.encoding, self.target) = split, shape, self.datasets[0].format
        require_kind(self.target, shape.targets, f"The episode shape {type(shape).__name__}")
        self._stream = SPLITS.index(split)
        self._splits = [_usable(dataset, split, shape) for dataset in self.datasets]
        self._first_rows = np.cumsum([0, *(part.class_sizes.sum() for part in self._splits)])
        self._sizes = np.concatenate([part.class_sizes for part in self._splits]).astype(np.int32)
        targets = [part.targets for part in self._splits if part.targets is not None]
        self._targets = np.concatenate(targets) if targets else None

        pools, chances, first_class = [], [], 0
        for dataset, part in zip(self.datasets, self._splits, strict=True):
            own = _pools(part, shape, f"the {split} split of {dataset.name}")
            pools += [(first_class + first, count) for first, count in own]
            chances += [1 / len(own)] * len(own)
            first_class += len(part.class_names)
        self._pools, self._chances = np.array(pools, np.int32), np.array(chances, np.float32)

    def draw(self, seed: int, start: int, count: int) -> Task:
        """Episodes `start` to `start + count`, stacked, with row numbers [count, n] for inputs."""
        blocks = [self._block(seed, first) for first in range(start, start + count, _BLOCK)]
        rows = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)
        return self._with_targets(rows, np.take)

    def take(self, rows: Any) -> Any:
        """The stored inputs at `rows`, [*rows.shape, *encoding.shape], on the device if they fit."""
        if self._on_device is not None:
            return _gather(self._on_device, rows)
        if len(self._splits) == 1:
            return self._splits[0].take(rows)
        inputs = np.empty(rows.shape + self._splits[0].inputs.shape[1:], self._splits[0].inputs.dtype)
        for part, (first, end) in zip(self._splits, itertools.pairwise(self._first_rows), strict=True):
            here = (first <= rows) & (rows < end)
            inputs[here] = part.take(rows[here] - first)
        return inputs

    def tasks(self, seed: int, start: int, count: int) -> Task:
        """Like `draw`, with the stored inputs. `encoding.floats` makes them a learner's."""
        return self.draw(seed, start, count).map_inputs(self.take)

    def blank(self) -> Task:
        """One episode of the right shapes, all zeros, with stored inputs."""
        stacked = jax.eval_shape(lambda: self._block(0, 0))
        task = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:], leaf.dtype), stacked)

        def zeros(table: np.ndarray, rows: jax.Array, axis: int = 0) -> jax.Array:
            return jnp.zeros(rows.shape + table.shape[1:], table.dtype)

        return self._with_targets(task, zeros).map_inputs(functools.partial(zeros, self._splits[0].inputs))

    def _with_targets(self, rows: Task, take: Any) -> Task:
        def filled(part: Examples) -> Examples:
            targets = part.targets if self._targets is None else take(self._targets, part.targets, 0)
            return dataclasses.replace(part, targets=targets, target=self.target)

        return Task(filled(rows.support), filled(rows.query))

    def _block(self, seed: int, start: int) -> Task:
        tables, largest_class = (self._pools, self._chances, self._sizes), int(self._sizes.max())
        return _draw_block(self.shape, largest_class, np.uint32(seed), self._stream, start, *tables)

    @functools.cached_property
    def _on_device(self) -> jax.Array | None:
        splits = tuple(self._splits)
        if sum(part.inputs.nbytes for part in splits) > _device_room():
            return None
        if (inputs := _DEVICE_COPIES.get(splits)) is None:
            each = [part.take(np.arange(part.class_sizes.sum())) for part in splits]
            inputs = _DEVICE_COPIES[splits] = jnp.concatenate(each)
        return inputs


def padded_share(episodes: Task) -> np.ndarray:
    """For each of some drawn episodes, the least allowed share of the capacity that holds it."""
    if episodes.support.mask is None or episodes.query.mask is None:
        return np.ones(episodes.support.inputs.shape[:-1])
    used = np.maximum(np.mean(episodes.support.mask, axis=-1), np.mean(episodes.query.mask, axis=-1))
    return np.take(_PADDED_SHARES, np.searchsorted(_PADDED_SHARES, used))


def trim_padding(episodes: Task) -> Task:
    """Drops padding that none of these drawn episodes needs."""
    share = padded_share(episodes).max()
    return jax.tree.map(lambda leaf: leaf[..., : math.ceil(share * leaf.shape[-1])], episodes)


@jax.jit
def _gather(inputs: jax.Array, rows: jax.Array) -> jax.Array:
    return inputs[rows]


def _device_room() -> int:
    """The bytes of inputs worth keeping on the device. A CPU reports no memory and needs no copy."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) // 4


def _usable(dataset: Dataset, split: str, shape: EpisodeShape) -> Split:
    """Every class must fill an episode. But a group often has few of some, and does without those."""
    part, where = dataset.split(split), f"the {split} split of {dataset.name}"
    if not (is_small := part.class_sizes < shape.fewest_examples).any():
        return part
    if part.groups not in ((), part.class_names) and not is_small.all():
        logger.warning(
            "In %s, %d of %d classes within groups, such as %r, have under %d examples and are left out.",
            *(
                where,
                is_small.sum(),
                len(is_small),
                part.class_names[is_small.argmax()],
                shape.fewest_examples,
            ),
        )
        return part.only(np.repeat(~is_small, part.class_sizes))
    smallest, items = part.class_sizes.argmin(), dataset.encoding.kind
    others = f" ({is_small.sum()} are too small)" if is_small.sum() > 1 else ""
    raise UserError(
        f"{part.class_names[smallest]!r} in {where} has {part.class_sizes[smallest]} {items}, but episodes "
        f"need {shape.fewest_examples} for shots and queries{others}: lower those, or add {items}."
    )


def _pools(part: Split, shape: EpisodeShape, where: str) -> list[tuple[int, int]]:
    """The runs of classes, as (first, count), within which an episode stays."""
    keys = part.groups if shape.within_group else ()
    keys = keys or (part.families if shape.within_family else ())
    counts = [len(list(run)) for _, run in itertools.groupby(keys)] or [len(part.class_names)]
    if max(counts) < shape.fewest_classes:
        offered, remedy = str(max(counts)), "the ways"
        if part.groups:
            offered += f" in one group with {shape.fewest_examples} examples of each"
            remedy = "the ways (task.ways), or the shots and queries"
        raise UserError(
            f"Episodes need {shape.fewest_classes} classes, but {where} offers {offered}: lower {remedy}."
        )
    runs = zip(itertools.accumulate(counts, initial=0), counts, strict=False)
    pools = [(first, count) for first, count in runs if count >= shape.fewest_classes]
    if part.groups and len(pools) < len(counts):
        logger.warning(
            "In %s, %d of %d groups have under %d classes and are left out.",
            *(where, len(counts) - len(pools), len(counts), shape.fewest_classes),
        )
    return pools


@functools.partial(jax.jit, static_argnames=("shape", "largest_class"))
def _draw_block(
    shape: EpisodeShape,
    largest_class: int,
    seed: jax.Array,
    stream: int,
    start: int,
    pools: jax.Array,
    chances: jax.Array,
    sizes: jax.Array,
) -> Task:
    root = jax.random.fold_in(jax.random.key(seed), stream)

    def draw(index: jax.Array) -> Task:
        pool_key, key = jax.random.split(jax.random.fold_in(root, index))
        first, count = jax.random.choice(pool_key, pools, p=chances) if len(pools) > 1 else pools[0]
        return shape.draw(key, Pool(first, count, jnp.cumsum(sizes) - sizes, sizes), largest_class)

    return jax.vmap(draw)(start + jnp.arange(_BLOCK))
