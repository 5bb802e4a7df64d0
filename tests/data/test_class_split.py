import collections

import numpy as np
import pytest

from fewshot_jax.data.class_split import assign_splits
from tests.data.samples import labels


def assign(names):
    return assign_splits("data", [(name, None) for name in names])


@pytest.mark.parametrize("count", [6, 7, 14, 15, 16, 31, 100, 999])
def test_every_class_gets_a_split_whatever_the_order(count):
    split_of, notices = assign(labels(count))
    assert split_of == assign(np.random.default_rng(count).permutation(labels(count)).tolist())[0]
    sizes = collections.Counter(split_of.values())
    assert (sizes.total(), len(sizes)) == (count, 3)
    assert min(sizes.values()) >= min(5, count // 3)
    assert any("fewshot predict" in notice for notice in notices) == (count < 15)


def test_a_hundred_classes_split_as_mini_imagenet_does():
    assert collections.Counter(assign(labels(100))[0].values()) == {"train": 64, "val": 16, "test": 20}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("above", [[""], ["birds/", "fish/"]])
def test_nested_classes_stay_with_their_parent(seed, above):
    random = np.random.default_rng(seed)
    parents = [random.choice(above) + name for name in labels(random.integers(10, 40))]
    names = [f"{parent}/{year}" for parent in parents for year in range(random.integers(2, 4))]
    split_of = assign(names)[0]
    assert len({(name.rpartition("/")[0], split_of[name]) for name in names}) == len(parents)
    sizes = collections.Counter(split_of.values())
    assert sizes["train"] >= max(sizes["val"], sizes["test"]) >= min(sizes["val"], sizes["test"]) >= 5


def test_too_few_parents_are_split_by_class():
    split_of = assign(labels(10, "birds/") + labels(10, "fish/"))[0]
    assert collections.Counter(split_of.values()) == {"train": 10, "val": 5, "test": 5}
