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
