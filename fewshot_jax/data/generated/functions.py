"""Families of random functions of one variable, for few-shot regression."""

from collections.abc import Callable

import numpy as np

from fewshot_jax.data.dataset import Dataset, Format, Split
from fewshot_jax.data.vectors.standardisation import Standardisation
from fewshot_jax.targets import Reals

FORMAT = Format(Standardisation(), Reals())  # Published errors are in the functions' own units.
_TASKS = {"train": 10_000, "val": 2000, "test": 2000}
_POINTS = 256

# (a generator, inputs [tasks, points]) -> targets [tasks, points]
Family = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def _each_task(random: np.random.Generator, x: np.ndarray, low: float, high: float) -> np.ndarray:
    return random.uniform(low, high, (len(x), 1))


def sinusoid(random: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """MAML's (Finn et al., 2017)."""
    return _each_task(random, x, 0.1, 5) * np.sin(x - _each_task(random, x, 0, np.pi))


def sinusoid_frequencies(random: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """Meta-SGD's (Li et al., 2017), whose frequency varies too."""
    return sinusoid(random, _each_task(random, x, 0.8, 1.2) * x)


def mixed_functions(random: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """Sinusoids, lines and parabolas in equal shares, as in work on tasks with several modes."""
    line = _each_task(random, x, -3, 3) * x + _each_task(random, x, -3, 3)
    parabola = _each_task(random, x, -0.15, 0.15) * (x - _each_task(random, x, -3, 3)) ** 2
    kinds = (sinusoid(random, x), line, parabola + _each_task(random, x, -3, 3))
    return np.choose(random.integers(len(kinds), size=(len(x), 1)), kinds)


FAMILIES: dict[str, Family] = {
    family.__name__: family for family in (sinusoid, sinusoid_frequencies, mixed_functions)
}


def generate(family: str, wanted: Format = FORMAT, for_testing: bool = False) -> Dataset:
    """The same tasks every time."""
    (encoding, target), splits = wanted, {}
    assert isinstance(encoding, Standardisation) and isinstance(target, Reals)
    for stream, (split, count) in enumerate(_TASKS.items()):
        random = np.random.default_rng(stream)
        x, names = (
            random.uniform(-5, 5, (count, _POINTS)),
            tuple(f"{family} {split} {n}" for n in range(count)),
        )
        targets = target.encode(FAMILIES[family](random, x).reshape(-1, 1))
        inputs = encoding.encode(x.reshape(-1, 1), family)
        splits[split] = Split(inputs, names, np.full(count, _POINTS), targets=targets, groups=names)
    # Sines differ in their last bits between machines, so the data is known by its recipe.
    return Dataset(family, "generated", f"{family}-1", splits, encoding, target)
