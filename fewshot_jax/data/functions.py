"""Families of random functions of one variable, for few-shot regression."""

from collections.abc import Callable

import numpy as np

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
