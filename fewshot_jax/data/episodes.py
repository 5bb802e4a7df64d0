"""An endless, numbered list of episodes over one or more datasets."""

import dataclasses
import functools
import itertools
import logging
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.data.dataset import SPLITS, Dataset, Split
from fewshot_jax.data.names import spelt
from fewshot_jax.data.sampling import EpisodeShape, Pool
from fewshot_jax.data.sequences import bucket, stacked
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples, Task

logger = logging.getLogger(__name__)

Take = Callable[[np.ndarray], Any]  # Row numbers -> their inputs.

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
        self._sizes = np.concatenate([part.draw_sizes for part in self._splits]).astype(np.int32)
        self._recordings = _recording_bounds(self._splits, self._first_rows)
        targets = [part.targets for part in self._splits if part.targets is not None]
        self._targets = np.concatenate(targets) if targets else None
        self._names = spelt(self.target, [name for part in self._splits for name in _labels(part)])

        pools, chances, first_class = [], [], 0
        for dataset, part in zip(self.datasets, self._splits, strict=True):
            own = _pools(part, shape, f"the {split} split of {dataset.name}")
            pools += [(first_class + first, count) for first, count in own]
            chances += [1 / len(own)] * len(own)
            first_class += len(part.class_names)
        self._pools, self._chances = np.array(pools, np.int32), np.array(chances, np.float32)

    @property
    def class_names(self) -> list[tuple[str, ...]]:
        """Those that it draws from in each dataset, which decide the rows' numbers."""
        return [part.class_names for part in self._splits]

    def draw(self, seed: int, start: int, count: int) -> Task:
        """Episodes `start` to `start + count`, stacked, with row numbers [count, n] for inputs."""
        blocks = [self._block(seed, first) for first in range(start, start + count, _BLOCK)]
        rows = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)
        return self._with_targets(rows)

    def take(self, rows: Any) -> Any:
        """The stored inputs at `rows`, [*rows.shape, *input_like.shape], on the device if they fit."""
        return self._from_host(rows) if self._on_device is None else _gather(self._on_device, rows)

    def take_for(self, drawn: Task) -> Take:
        """`take` for these episodes' rows. It pads sequences no further than the longest of them needs."""
        if not self.lengths_vary:
            return self.take
        length = max(self._lengths[part.inputs].max() for part in (drawn.support, drawn.query))
        return functools.partial(self._padded, length=int(length))

    def sequences(self, rows: np.ndarray) -> list[np.ndarray]:
        """The stored inputs at `rows` [n], each at its own length."""
        return list(self._stored(rows))

    @functools.cached_property
    def input_like(self) -> jax.ShapeDtypeStruct:
        """The shape and type of one stored input. Of sequences, it is the longest."""
        if self.encoding.is_sequence:
            return jax.ShapeDtypeStruct(
                (int(self._lengths.max()), *self.encoding.shape[1:]), self.encoding.dtype
            )
        return jax.ShapeDtypeStruct(self._splits[0].inputs.shape[1:], self._splits[0].inputs.dtype)

    @functools.cached_property
    def lengths_vary(self) -> bool:
        """Whether its inputs are sequences that are padded to different lengths."""
        return self.encoding.is_sequence and bool(np.ptp(self._lengths))

    def tasks(self, seed: int, start: int, count: int) -> Task:
        """Like `draw`, with the stored inputs. `encoding.floats` makes them a learner's."""
        return self.draw(seed, start, count).map_inputs(self.take)

    def blank(self) -> Task:
        """One episode of the right shapes, all zeros, with stored inputs."""
        block = jax.eval_shape(lambda: self._block(0, 0))
        task = self._with_targets(jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), block))
        task, like = jax.tree.map(jnp.zeros_like, task), self.input_like
        return task.map_inputs(lambda rows: jnp.zeros(rows.shape + like.shape, like.dtype))

    def _with_targets(self, rows: Task) -> Task:
        names = None
        if self._names is not None:  # No noise changes a query's label.
            marks = np.asarray(rows.query.targets)[..., None] == np.arange(rows.query.ways or 0)
            first = np.take_along_axis(np.asarray(rows.query.inputs), marks.argmax(axis=-2), axis=-1)
            ends = np.cumsum(np.concatenate([part.class_sizes for part in self._splits]))
            names = self._names[np.searchsorted(ends, first, side="right")]

        def filled(part: Examples) -> Examples:
            targets = part.targets if self._targets is None else self._targets[part.targets]
            return dataclasses.replace(part, targets=targets, target=self.target, names=names)

        return Task(filled(rows.support), filled(rows.query))

    def _block(self, seed: int, start: int) -> Task:
        tables = self._pools, self._chances, self._sizes, self._recordings
        return _draw_block(self.shape, int(self._sizes.max()), np.uint32(seed), self._stream, start, *tables)

    def _stored(self, rows: np.ndarray) -> np.ndarray:
        if len(self._splits) == 1:
            return self._splits[0].take(rows)
        inputs = np.empty(rows.shape + self._splits[0].inputs.shape[1:], self._splits[0].inputs.dtype)
        for part, (first, end) in zip(self._splits, itertools.pairwise(self._first_rows), strict=True):
            here = (first <= rows) & (rows < end)
            inputs[here] = part.take(rows[here] - first)
        return inputs

    def _padded(self, rows: np.ndarray, length: int) -> np.ndarray:
        inputs = stacked(self.sequences(np.ravel(rows)), length)
        return inputs.reshape(np.shape(rows) + inputs.shape[1:])

    @functools.cached_property
    def _lengths(self) -> np.ndarray:
        """For each sequence, the length that it is padded to."""
        own = [len(each) for each in self._stored(np.arange(self._first_rows[-1]))]
        return np.minimum([bucket(each) for each in own], max(own))

    @functools.cached_property
    def _on_device(self) -> jax.Array | None:
        splits = tuple(self._splits)
        rows, like = np.arange(self._first_rows[-1]), self.input_like
        if self.lengths_vary or len(rows) * like.size * like.dtype.itemsize > _device_room():
            return None
        if (inputs := _DEVICE_COPIES.get(splits)) is None:
            inputs = _DEVICE_COPIES[splits] = jnp.asarray(self._from_host(rows))
        return inputs

    def _from_host(self, rows: np.ndarray) -> np.ndarray:
        return (
            self._padded(rows, self.input_like.shape[0]) if self.encoding.is_sequence else self._stored(rows)
        )


def padded_share(episodes: Task) -> np.ndarray:
    """For each of some drawn episodes, the least allowed share of the capacity that holds it."""
    if episodes.support.mask is None or episodes.query.mask is None:
        return np.ones(episodes.support.inputs.shape[:-1])
    used = np.maximum(np.mean(episodes.support.mask, axis=-1), np.mean(episodes.query.mask, axis=-1))
    return np.take(_PADDED_SHARES, np.searchsorted(_PADDED_SHARES, used))


def trim_padding(episodes: Task) -> Task:
    """Drops padding that none of these drawn episodes needs."""
    share = padded_share(episodes).max()

    def trimmed(part: Examples) -> Examples:
        cut = jax.tree.map(lambda leaf: leaf[..., : math.ceil(share * leaf.shape[-1])], part)
        return dataclasses.replace(cut, names=part.names)

    return Task(trimmed(episodes.support), trimmed(episodes.query))


@jax.jit
def _gather(inputs: jax.Array, rows: jax.Array) -> jax.Array:
    return inputs[rows]


def _device_room() -> int:
    """The bytes of inputs worth keeping on the device. A CPU reports no memory and needs no copy."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) // 4


def _recording_bounds(splits: Sequence[Split], first_rows: np.ndarray) -> np.ndarray | None:
    """The row at which each recording starts, and the end of the last, if any has several clips."""
    if all(part.recordings is None for part in splits):
        return None
    starts = [first + part.recording_starts for first, part in zip(first_rows, splits, strict=False)]
    return np.concatenate([*starts, first_rows[-1:]]).astype(np.int32)


def _labels(part: Split) -> list[str]:
    """Its classes' names, without their groups'."""
    groups = part.groups or [""] * len(part.class_names)
    return [name.removeprefix(f"{group}/") for name, group in zip(part.class_names, groups, strict=True)]


def _usable(dataset: Dataset, split: str, shape: EpisodeShape) -> Split:
    """Every class must fill an episode. But a group often has few of some, and does without those."""
    part, where = dataset.split(split), f"the {split} split of {dataset.name}"
    if not (is_small := (sizes := part.draw_sizes) < shape.fewest_examples).any():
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
    smallest, items = sizes.argmin(), dataset.encoding.kind if part.recordings is None else "recordings"
    others = f" ({is_small.sum()} are too small)" if is_small.sum() > 1 else ""
    raise UserError(
        f"{part.class_names[smallest]!r} in {where} has {sizes[smallest]} {items}, but episodes "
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
    recordings: jax.Array | None,
) -> Task:
    root = jax.random.fold_in(jax.random.key(seed), stream)

    def draw(index: jax.Array) -> Task:
        pool_key, key = jax.random.split(jax.random.fold_in(root, index))
        first, count = jax.random.choice(pool_key, pools, p=chances) if len(pools) > 1 else pools[0]
        task = shape.draw(key, Pool(first, count, jnp.cumsum(sizes) - sizes, sizes), largest_class)
        if recordings is None:
            return task
        # So far it has drawn recordings. One clip stands for each.
        keys = iter(jax.random.split(jax.random.fold_in(pool_key, 1)))
        return task.map_inputs(
            lambda drawn: jax.random.randint(
                next(keys), drawn.shape, recordings[drawn], recordings[drawn + 1]
            )
        )

    return jax.vmap(draw)(start + jnp.arange(_BLOCK))
