import jax
import numpy as np
import pytest
from sklearn.datasets import load_wine, make_circles

from fewshot_jax.heads import Selected, ShrinkageLDA
from fewshot_jax.heads.prototypes import unit
from fewshot_jax.heads.selected import Eigenspace
from fewshot_jax.task import Examples


def accuracy(head, inputs, targets, count):
    inputs, support = np.float32(inputs), slice(count)
    fitted = jax.jit(head.fit)({}, Examples(inputs[support], targets[support], ways=targets.max() + 1))
    return (head.apply(fitted, inputs[count:]).argmax(axis=1) == targets[count:]).mean()


def test_its_discriminant_is_ldas(float64):
    points = unit(np.random.default_rng(0).normal(size=(11, 6)))
    support = Examples(points, np.arange(11) % 3, ways=3)
    space, lda = Eigenspace.of(support, np.arange(11)), ShrinkageLDA(30.0)
    slopes, biases, _ = space.discriminant(30.0)
    expected = lda.apply(lda.fit({}, support), points)
    scale = space.scatter.sum() / 30
    np.testing.assert_allclose(scale * (space.sample.inputs @ slopes.T + biases), expected, atol=1e-6)


def test_leaving_one_out_in_closed_form_is_refitting_without_it(float64):
    points, targets = np.random.default_rng(0).normal(size=(11, 6)), np.arange(11) % 3
    space = Eigenspace.of(Examples(points, targets, ways=3), np.arange(11))
    ridge = float(space.scatter.sum() / 10) * np.eye(6)

    def parts(points, targets):
        centred = points - points.mean(axis=0)
        means = np.stack([centred[targets == way].mean(axis=0) for way in range(3)])
        return np.linalg.inv(centred.T @ centred + ridge), means, centred - means[targets]

    inverse, _, residuals = parts(points, targets)
    noise = (residuals @ inverse * residuals).sum() / (11 - 3)
    for row, found in enumerate(space.discriminant(10.0)[2]):
        others, labels = np.delete(points, row, axis=0), np.delete(targets, row)
        inverse, means, _ = parts(others, labels)
        biases = (noise / np.bincount(labels) - (means @ inverse * means).sum(axis=1)) / 2
        np.testing.assert_allclose(found, (points[row] - others.mean(axis=0)) @ inverse @ means.T + biases)


@pytest.mark.parametrize("name", ["columns in different units", "one class around the other"])
def test_the_examples_find_what_lda_misses(name):
    inputs, targets = (
        load_wine(return_X_y=True)
        if "units" in name
        else make_circles(noise=0.05, factor=0.3, random_state=0)
    )
    order = np.random.default_rng(0).permutation(len(inputs))
    ours, lda = (accuracy(head, inputs[order], targets[order], 30) for head in (Selected(), ShrinkageLDA()))
    assert ours > 0.9
    assert lda < 0.8


def test_the_regions_count_only_where_they_tell_the_classes_apart():
    targets, random = np.arange(300) % 3, np.random.default_rng(0)
    signal, noise = 4 * np.eye(3, 8)[targets] + random.normal(size=(300, 8)), random.normal(size=(300, 8))
    for parts in ([signal, noise], [noise, signal]):
        assert accuracy(Selected(8, handicap=6), np.hstack(parts), targets, 30) > 0.95


def test_a_column_that_is_all_but_zero_changes_nothing():
    random, targets = np.random.default_rng(0), np.arange(60) % 3
    features = 4 * np.eye(3, 12)[targets] + random.normal(size=(60, 12)) * np.append(np.ones(11), 1e-33)
    assert accuracy(Selected(), features, targets, 30) > 0.9
