"""Drawing one episode as row numbers: a pure JAX function of a key."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError
from fewshot_jax.targets import Choices, Classes, Edits, Reals, Target
from fewshot_jax.task import Examples, Task

MAX_WAYS, MAX_EXAMPLES = 2000, 20_000  # In one episode.
_MOST_SHOTS_COUNTED = 100  # Meta-Dataset's cap on what one class adds to the support set's size.


class Pool(NamedTuple):
    """The classes that one episode may draw from. They are `number` entries from `first` on."""

    first: jax.Array
    number: jax.Array
    starts: jax.Array  # int [all classes]: each class's first row
    sizes: jax.Array  # int [all classes]

    def draw(self, key: jax.Array, ways: int, examples: int) -> tuple[jax.Array, jax.Array]:
        """Distinct rows [ways, examples] of distinct classes, and those classes' sizes [ways]."""
        class_key, row_key = jax.random.split(key)
        chosen = self.first + draw_distinct(class_key, self.number, ways)
        sizes = self.sizes[chosen]
        return self.starts[chosen, None] + draw_distinct(row_key, sizes, examples), sizes


def draw_distinct(key: jax.Array, population: jax.Array, count: int) -> jax.Array:
    """Uniform ordered samples without replacement: population [...] -> [..., count].

    The cost does not grow with the population. Entries past its size are in range but repeat.
    """
    place, population = jnp.arange(count, dtype=jnp.int32), population[..., None]
    ranks = jax.random.randint(key, (*population.shape[:-1], count), 0, population - place, jnp.int32)

    # Entry i is a rank among what entries 0..i-1 left. Putting those back, last first, makes it absolute.
    def put_back(ranks: jax.Array, i: jax.Array) -> tuple[jax.Array, None]:
        return ranks + ((place > i) & (ranks >= ranks[..., i, None])), None

    return jnp.minimum(jax.lax.scan(put_back, ranks, place, reverse=True)[0], population - 1)


class EpisodeShape(abc.ABC):
    """How many classes and examples episodes have."""

    targets: ClassVar[tuple[type[Target], ...]] = (Classes,)  # The kinds that it can draw.
    sizes: ClassVar[tuple[str, ...]] = ("ways", "shots", "queries")
    within_group: ClassVar[bool] = True  # Whether its classes share a group, where the data has groups.
    within_family: ClassVar[bool] = False

    def columns(self) -> dict[str, Any]:
        """What a row of results says of it."""
        return {name: getattr(self, name, "variable") for name in self.sizes}

    @property
    @abc.abstractmethod
    def fewest_classes(self) -> int: ...

    @property
    @abc.abstractmethod
    def most_classes(self) -> int: ...

    @property
    @abc.abstractmethod
    def fewest_examples(self) -> int:
        """What every class must hold."""

    @abc.abstractmethod
    def draw(self, key: jax.Array, classes: Pool, largest_class: int) -> Task:
        """An episode whose inputs are row numbers. Any padding comes last."""


@dataclasses.dataclass(frozen=True)
class Fixed(EpisodeShape):
    """Episodes of `ways` classes, with `shots` support examples and `queries` queries of each.

    Attributes:
        label_noise: The chance that a support example takes the target of one drawn at random.
    """

    ways: int = 5
    shots: int = 1
    queries: int = 15
    label_noise: float = 0

    def __post_init__(self) -> None:
        if self.ways < 2 or self.shots < 1 or self.queries < 1:
            raise UserError(
                f"An episode needs at least 2 ways, 1 shot and 1 query, not {self.ways}, {self.shots} "
                f"and {self.queries}."
            )
        _require_room(self.ways, self.ways * (self.shots + self.queries))

    @property
    def fewest_classes(self) -> int:
        return self.ways

    most_classes = fewest_classes

    @property
    def fewest_examples(self) -> int:
        return self.shots + self.queries

    def draw(self, key: jax.Array, classes: Pool, largest_class: int) -> Task:
        rows, _ = classes.draw(key, self.ways, self.shots + self.queries)

        def examples(rows: jax.Array) -> Examples:
            return Examples(rows.ravel(), jnp.repeat(jnp.arange(self.ways), rows.shape[1]), ways=self.ways)

        support = _mislabel(examples(rows[:, : self.shots]), self.label_noise, key)
        return Task(support, examples(rows[:, self.shots :]))


@dataclasses.dataclass(frozen=True)
class Points(EpisodeShape):
    """Episodes of `shots` support examples and `queries` queries from one group, without classes."""

    targets, sizes = (Reals, Choices, Edits), ("shots", "queries")
    within_group = False  # Each class is a whole group.
    shots: int = 5
    queries: int = 10
    label_noise: float = 0
    fewest_classes = most_classes = 1

    def __post_init__(self) -> None:
        if self.shots < 1 or self.queries < 1:
            raise UserError(f"An episode needs a shot and a query, not {self.shots} and {self.queries}.")
        _require_room(1, self.shots + self.queries)

    @property
    def fewest_examples(self) -> int:
        return self.shots + self.queries

    def draw(self, key: jax.Array, classes: Pool, largest_class: int) -> Task:
        support, query = jnp.split(classes.draw(key, 1, self.fewest_examples)[0][0], [self.shots])
        return Task(_mislabel(Examples(support, support), self.label_noise, key), Examples(query, query))


@dataclasses.dataclass(frozen=True)
class Pairs(EpisodeShape):
    """A batch for whole classification: labels count all classes, and all classes are equally likely.

    Support example `i` and query `i` are two examples of one class.
    """

    within_group = False
    images: int = 30
    fewest_classes = most_classes = fewest_examples = 2

    def __post_init__(self) -> None:
        if self.images < 4 or self.images % 2:
            raise UserError(
                f"A batch of {self.images} examples is not two or more pairs: change classes.batch."
            )
        _require_room(1, self.images)

    def draw(self, key: jax.Array, classes: Pool, largest_class: int) -> Task:
        class_key, row_key = jax.random.split(key)
        labels = classes.first + jax.random.randint(
            class_key, (self.images // 2,), 0, classes.number, jnp.int32
        )
        rows = classes.starts[labels, None] + draw_distinct(row_key, classes.sizes[labels], 2)
        return Task(*(Examples(half, labels, ways=len(classes.sizes)) for half in rows.T))


def fixed_shape(target: Target, ways: int, shots: int, queries: int, label_noise: float = 0) -> EpisodeShape:
    """Episodes of one size, of the kind that draws such targets."""
    [kind] = (each for each in (Fixed, Points) if isinstance(target, each.targets))
    sizes = {"ways": ways, "shots": shots, "queries": queries}
    return kind(**{name: sizes[name] for name in kind.sizes}, label_noise=label_noise)


def _require_room(ways: int, examples: int) -> None:
    if ways > MAX_WAYS or examples > MAX_EXAMPLES:
        raise UserError(
            f"An episode of {ways:,} classes and {examples:,} examples is past the limits of {MAX_WAYS:,} "
            f"and {MAX_EXAMPLES:,}: lower the ways, shots or queries."
        )


def _mislabel(support: Examples, chance: float, key: jax.Array) -> Examples:
    """Gives each example, with that chance, the target of an example drawn at random."""
    if not chance:
        return support
    which_key, whose_key = jax.random.split(jax.random.fold_in(key, 2))
    others = jax.random.choice(whose_key, support.targets, support.targets.shape)
    targets = jnp.where(jax.random.bernoulli(which_key, float(chance), others.shape), others, support.targets)
    return dataclasses.replace(support, targets=targets)


@dataclasses.dataclass(frozen=True)
class Variable(EpisodeShape):
    """Meta-Dataset's episodes (Triantafillou et al., 2020): varying ways and imbalanced shots."""

    within_family = True
    min_ways: int = 5
    max_ways: int = 50
    max_support: int = 500
    max_queries: int = 10  # per class

    def __post_init__(self) -> None:
        if not (2 <= self.min_ways <= self.max_ways <= self.max_support and self.max_queries >= 1):
            raise UserError(
                f"Variable episodes need 2 <= min_ways <= max_ways <= max_support and a query, not {self}."
            )
        _require_room(self.max_ways, self.max_support + self.max_ways * self.max_queries)

    @property
    def fewest_classes(self) -> int:
        return self.min_ways

    @property
    def most_classes(self) -> int:
        return self.max_ways

    @property
    def fewest_examples(self) -> int:
        return 2

    def draw(self, key: jax.Array, classes: Pool, largest_class: int) -> Task:
        ways_key, rows_key, share_key, balance_key = jax.random.split(key, 4)
        most_ways = jnp.minimum(self.max_ways, classes.number)
        ways = jax.random.randint(ways_key, (), self.min_ways, most_ways + 1, jnp.int32)
        used = jnp.arange(self.max_ways) < ways
        per_class = min(largest_class, self.max_support + self.max_queries)
        rows, sizes = classes.draw(rows_key, self.max_ways, per_class)

        queries = jnp.min(sizes // 2, where=used, initial=self.max_queries)
        share = 1 - jax.random.uniform(share_key, dtype=jnp.float32)
        wanted = jnp.ceil(share * jnp.minimum(_MOST_SHOTS_COUNTED, sizes - queries)).sum(where=used)
        spare = jnp.minimum(self.max_support, wanted) - ways
        weights = sizes * 2 ** jax.random.uniform(balance_key, sizes.shape, jnp.float32, -1, 1)
        shots = jnp.minimum(jnp.int32(weights / weights.sum(where=used) * spare) + 1, sizes - queries)

        def pack(skip: jax.Array | int, counts: jax.Array, capacity: int) -> Examples:
            counts = jnp.where(used, counts, 0)
            ends, place = jnp.cumsum(counts), jnp.arange(capacity)
            mask = place < ends[-1]
            labels = jnp.where(mask, (place[:, None] >= ends).sum(axis=1), 0)
            columns = jnp.where(mask, skip + place - (ends - counts)[labels], 0)
            return Examples(rows[labels, columns], labels, mask, self.max_ways)

        return Task(
            pack(queries, shots, self.max_support), pack(0, queries, self.max_ways * self.max_queries)
        )
