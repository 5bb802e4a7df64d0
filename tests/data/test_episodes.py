import itertools
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.stats

from fewshot_jax.data import episodes as episodes_module
from fewshot_jax.data import load_dataset
from fewshot_jax.data.episodes import Episodes, trim_padding
from fewshot_jax.data.sampling import Fixed, Variable, draw_distinct
from fewshot_jax.errors import UserError
from tests.toys import KEY, blobs

UNEVEN = (2, 3, 9, 40, 150, 7, 12, 5, 30, 260)


def assert_uniform(counts):
    assert scipy.stats.chisquare(np.ravel(counts)).pvalue > 1e-3


def each(stacked):
    return (jax.tree.map(lambda leaf, i=i: leaf[i], stacked) for i in range(len(stacked.query.targets)))


def test_every_ordered_sample_is_equally_likely():
    draws = np.asarray(draw_distinct(KEY, np.full(12_000, 5), 3))
    seen, counts = np.unique(draws, axis=0, return_counts=True)
    assert seen.tolist() == [list(order) for order in itertools.permutations(range(5), 3)]
    assert_uniform(counts)


def test_fixed_episodes_are_uniform_and_never_repeat_an_image():
    drawn = Episodes(blobs((4,) * 6), "train", Fixed(3, 1, 3)).draw(0, 0, 3000)
    rows = np.concatenate([drawn.support.inputs, drawn.query.inputs], axis=1)
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    class_of_label = drawn.support.inputs // 4
    assert (drawn.query.inputs // 4 == np.take_along_axis(class_of_label, drawn.query.targets, 1)).all()
    assert_uniform([np.bincount(class_of_label[:, label]) for label in range(3)])
    # An image's place in its class predicts neither its role nor which image it meets.
    support_place, query_place = drawn.support.inputs[:, 0] % 4, drawn.query.inputs[:, 0] % 4
    assert_uniform(np.unique(4 * support_place + query_place, return_counts=True)[1])


def test_seed_split_and_index_fix_the_episode():
    train, val = (Episodes(blobs(), split, Fixed(3, 1, 3)) for split in ("train", "val"))
    whole = train.draw(7, 0, 300).query.inputs
    np.testing.assert_array_equal(train.draw(7, 200, 50).query.inputs, whole[200:250])
    assert (train.draw(8, 0, 300).query.inputs != whole).mean() > 0.9
    assert (val.draw(7, 0, 300).query.inputs != whole).mean() > 0.9
    script = (
        "from tests.data.test_episodes import *;"
        "print(Episodes(blobs(), 'train', Fixed(3, 1, 3)).draw(7, 299, 1).query.inputs[0].tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(
        whole[299].tolist()
    )


def test_variable_episodes_follow_meta_datasets_rules():
    drawn = Episodes(blobs(UNEVEN), "train", Variable(2, 8, 120, 10)).draw(0, 0, 700)
    class_of_row, all_ways, imbalances = np.repeat(range(len(UNEVEN)), UNEVEN), [], []
    for task in each(drawn):
        support, query = (part.inputs[part.mask] for part in (task.support, task.query))
        labels = np.concatenate([part.targets[part.mask] for part in (task.support, task.query)])
        rows = np.concatenate([support, query])
        assert len(set(rows)) == len(rows)
        pairs = sorted(set(zip(labels, class_of_row[rows], strict=True)))
        assert [label for label, _ in pairs] == list(range(len({c for _, c in pairs})))
        sizes, shots = np.array([UNEVEN[c] for _, c in pairs]), np.bincount(labels[: len(support)])
        queries = min(10, sizes.min() // 2)
        assert np.bincount(labels[len(support) :]).tolist() == [queries] * len(sizes)
        assert shots.min() >= 1
        assert shots.sum() <= min(120, np.minimum(100, sizes - queries).sum())
        all_ways.append(len(sizes))
        imbalances.append(shots.max() / shots.min())
    assert (min(all_ways), max(all_ways)) == (2, 8)
    assert_uniform(np.bincount(all_ways)[2:])
    assert np.median(imbalances) > 4


def test_the_support_size_is_uniform_for_equal_classes():
    drawn = Episodes(blobs((110,) * 5), "train", Variable(5, 5, 500, 10)).draw(0, 0, 256)
    assert scipy.stats.kstest(drawn.support.mask.sum(1), "uniform", (0, 500)).statistic < 0.15


def test_trimming_keeps_every_example_in_three_shapes():
    shapes = set()
    for task in each(Episodes(blobs(UNEVEN), "train", Variable(2, 8, 120, 10)).draw(0, 0, 300)):
        trimmed = trim_padding(task)
        assert trimmed.support.mask.sum() == task.support.mask.sum()
        assert trimmed.query.mask.sum() == task.query.mask.sum()
        shapes.add((len(trimmed.support.inputs), len(trimmed.query.inputs)))
    assert shapes == {(30, 20), (60, 40), (120, 80)}


def test_variable_omniglot_episodes_stay_within_an_alphabet():
    omniglot = load_dataset("omniglot")
    alphabets = np.array([name.split("/")[0] for name in omniglot.class_names("val")])
    drawn = Episodes(omniglot, "val", Variable(5, 10, 30, 2)).draw(0, 0, 100)
    used = [set(alphabets[task.support.inputs[task.support.mask] // 20]) for task in each(drawn)]
    assert {len(one) for one in used} == {1}
    assert set.union(*used) == set(alphabets)


@pytest.mark.parametrize("device_room", [0, 2**30])
def test_sources_are_equally_likely_and_never_share_an_episode(monkeypatch, device_room):
    monkeypatch.setattr(episodes_module, "_device_room", lambda: device_room)
    small, large = blobs((4,) * 3, seed=1), blobs((4,) * 30, seed=2)
    episodes = Episodes([small, large], "train", Fixed(3, 1, 3))
    rows, images = episodes.draw(0, 0, 400).query.inputs, episodes.tasks(0, 0, 400).query.inputs
    assert isinstance(images, jax.Array) == bool(device_room)
    np.testing.assert_array_equal(
        images, np.concatenate([d.split("train").inputs for d in (small, large)])[rows]
    )
    assert set((rows < 12).mean(axis=1)) == {0, 1}
    assert_uniform(np.bincount(rows[:, 0] < 12))


def test_episodes_of_several_shapes_share_one_copy_on_the_device(monkeypatch):
    def copies():
        return sum(array.shape == dataset.split("train").inputs.shape for array in jax.live_arrays())

    monkeypatch.setattr(episodes_module, "_device_room", lambda: 2**30)
    dataset = blobs((7,) * 11)
    several = [Episodes(dataset, "train", Fixed(ways, 1, 1)) for ways in (2, 3, 4)]
    assert [len(each.take(np.arange(2))) for each in several] == [2, 2, 2]
    assert copies() == 1
    del several
    assert copies() == 0


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (Fixed(2, 2, 3), "'train1' in the train split of blobs has 4 images, but episodes need 5"),
        (Fixed(4, 1, 1), "need 4 classes, but the train split of blobs offers 3"),
        (Variable(), "need 5 classes"),
    ],
)
def test_too_little_data_is_refused_at_once(shape, message):
    with pytest.raises(UserError, match=message):
        Episodes(blobs((9, 4, 9)), "train", shape)
