"""An endless, numbered list of episodes over one or more datasets."""

import dataclasses
import functools
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.data.dataset import SPLITS, Dataset, Split
from fewshot_jax.data.regression import Rows
from fewshot_jax.data.sampling import Classes, EpisodeShape
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.task import Task

_BLOCK = 128  # Episodes drawn by one call, so that any number of them needs one compilation.
# Padding is cut to one of these shares of its capacity. Each is one more compilation.
_PADDED_SHARES = (0.25, 0.5, 1.0)
# Episodes of any shape share one copy of their images on the device, for as long as one of them lives.
_DEVICE_COPIES: weakref.WeakValueDictionary[tuple[Split, ...], jax.Array] = weakref.WeakValueDictionary()


class Episodes:
    """Episode `i` is a pure function of the seed, the split and `i`, so every method meets the same tasks.

    Each episode comes from one dataset, and all datasets are equally likely.
    """

    def __init__(self, datasets: Dataset | Sequence[Dataset], split: str, shape: EpisodeShape) -> None:
        require_choice("split", split, SPLITS)
        datasets = [datasets] if isinstance(datasets, Dataset) else datasets
        self.shape = shape
        self._stream = SPLITS.index(split)
        self._splits = [dataset.split(split) for dataset in datasets]
        self._first_rows = np.cumsum([0, *(part.class_sizes.sum() for part in self._splits)])
        self._sizes = np.concatenate([part.class_sizes for part in self._splits]).astype(np.int32)
        targets = [part.targets for part in self._splits if isinstance(part, Rows)]
        self._targets = np.concatenate(targets) if targets else None

        pools, chances, first_class = [], [], 0
        for dataset, part in zip(datasets, self._splits, strict=True):
            own = _pools(dataset, split, shape)
            pools += [(first_class + first, count) for first, count in own]
            chances += [1 / len(own)] * len(own)
            first_class += len(part.class_names)
        self._pools, self._chances = np.array(pools, np.int32), np.array(chances, np.float32)

    def draw(self, seed: int, start: int, count: int) -> Task:
        """Episodes `start` to `start + count`, stacked, with row numbers for inputs."""
        blocks = [self._block(seed, first) for first in range(start, start + count, _BLOCK)]
        rows = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)
        return self._with_real_targets(rows, np.take)

    def take(self, rows: Any) -> Any:
        """The images at `rows`, as uint8 [*rows.shape, size, size, channels], on the device if they fit."""
        if self._on_device is not None:
            return _gather(self._on_device, rows)
        if len(self._splits) == 1:
            return self._splits[0].take(rows)
        images = np.empty(rows.shape + self._splits[0].images.shape[1:], self._splits[0].images.dtype)
        for part, (first, end) in zip(self._splits, itertools.pairwise(self._first_rows), strict=True):
            here = (first <= rows) & (rows < end)
            images[here] = part.take(rows[here] - first)
        return images

    def tasks(self, seed: int, start: int, count: int) -> Task:
        """Like `draw`, with uint8 images for inputs."""
        rows = self.draw(seed, start, count)
        return rows.with_inputs(self.take(rows.support.inputs), self.take(rows.query.inputs))

    def blank(self) -> Task:
        """One episode of the right shapes, all zeros."""
        stacked, images = jax.eval_shape(lambda: self._block(0, 0)), self._splits[0].images
        task = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:], leaf.dtype), stacked)

        def zeros(table: np.ndarray, rows: jax.Array, axis: int = 0) -> jax.Array:
            return jnp.zeros(rows.shape + table.shape[1:], table.dtype)

        task = self._with_real_targets(task, zeros)
        return task.with_inputs(zeros(images, task.support.inputs), zeros(images, task.query.inputs))

    def _with_real_targets(self, rows: Task, take: Any) -> Task:
        if self._targets is None:
            return rows
        parts = (rows.support, rows.query)
        return Task(
            *(dataclasses.replace(part, targets=take(self._targets, part.targets, 0)) for part in parts)
        )

    def _block(self, seed: int, start: int) -> Task:
        tables, largest_class = (self._pools, self._chances, self._sizes), int(self._sizes.max())
        return _draw_block(self.shape, largest_class, np.uint32(seed), self._stream, start, *tables)

    @functools.cached_property
    def _on_device(self) -> jax.Array | None:
        splits = tuple(self._splits)
        if sum(part.images.nbytes for part in splits) > _device_room():
            return None
        if (images := _DEVICE_COPIES.get(splits)) is None:
            each = [part.take(np.arange(part.class_sizes.sum())) for part in splits]
            images = _DEVICE_COPIES[splits] = jnp.concatenate(each)
        return images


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
def _gather(images: jax.Array, rows: jax.Array) -> jax.Array:
    return images[rows]


def _device_room() -> int:
    """The bytes of images worth keeping on the device. A CPU reports no memory and needs no copy."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) // 4


def _pools(dataset: Dataset, split: str, shape: EpisodeShape) -> list[tuple[int, int]]:
    """The runs of classes, as (first, count), within which an episode stays."""
    part = dataset.split(split)
    names, where = part.class_names, f"the {split} split of {dataset.name}"
    if len(small := np.flatnonzero(part.class_sizes < shape.fewest_examples)):
        smallest = part.class_sizes.argmin()
        group, groups, items = (
            ("Task", "tasks", "rows") if isinstance(part, Rows) else ("Class", "classes", "images")
        )
        others = f" ({len(small)} {groups} are too small)" if len(small) > 1 else ""
        raise UserError(
            f"{group} {names[smallest]!r} in {where} has {part.class_sizes[smallest]} {items}, but episodes "
            f"need {shape.fewest_examples} for shots and queries{others}: lower those, or add {items}."
        )
    counts = [len(names)]
    if shape.within_alphabet and dataset.name == "omniglot":
        counts = [len(list(run)) for _, run in itertools.groupby(names, lambda name: name.split("/")[0])]
    if max(counts) < shape.fewest_classes:
        raise UserError(
            f"Episodes need {shape.fewest_classes} classes, but {where} offers {max(counts)}: lower the ways."
        )
    runs = zip(itertools.accumulate(counts, initial=0), counts, strict=False)
    return [(first, count) for first, count in runs if count >= shape.fewest_classes]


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
        return shape.draw(key, Classes(first, count, jnp.cumsum(sizes) - sizes, sizes), largest_class)

    return jax.vmap(draw)(start + jnp.arange(_BLOCK))
