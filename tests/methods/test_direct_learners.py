"""PACOH and the neural processes, against closed forms."""

import jax
import numpy as np
import pytest

from fewshot_jax.learners import PACOH, NeuralProcess
from fewshot_jax.task import Task
from tests.heads.test_bayesian_heads import points
from tests.toys import KEY, assert_close, flat, random_variables

pytestmark = pytest.mark.usefixtures("float64")


def random_params(learner, support):
    return jax.tree.map(np.array, random_variables(learner, Task(support, support))["params"]["head"])


def predict(learner, support, queries, params):
    return jax.jit(
        lambda: learner.predict(learner.adapt({"params": {"head": params}}, support, KEY), queries)
    )()


@pytest.mark.parametrize("particles", [1, 4])
def test_pacohs_gradient_is_steins_and_with_one_particle_the_energys_own(particles):
    learner, task = PACOH(particles, width=3), Task(points(5), points(4, seed=1))
    params = random_params(learner, task.support)

    def rows(tree):
        return np.concatenate([leaf.reshape(particles, -1) for leaf in jax.tree.leaves(tree)], axis=1)

    slopes = rows(jax.jit(jax.grad(lambda params: learner.energies(params, task.pooled()).sum()))(params))
    apart = rows(params)[:, None] - rows(params)
    squares = np.square(apart).sum(axis=-1)
    bandwidth = (np.median(squares) + 1e-8) / np.log(particles + 1)
    kernel = np.exp(-squares / bandwidth)
    stein = (-kernel @ slopes + (2 / bandwidth * kernel[..., None] * apart).sum(axis=1)) / particles
    found = rows(
        jax.jit(jax.grad(lambda params: learner.loss({"params": {"head": params}}, task, KEY)[0]))(params)
    )
    np.testing.assert_allclose(found, -stein if particles > 1 else slopes, atol=1e-9)


def test_pacohs_energy_and_prediction_come_from_one_gaussian():
    """The density of a new point is the ratio of the marginal likelihoods with it and without it."""
    learner, task = PACOH(1, width=3, tasks=7, hyper_prior=0), Task(points(5), points(1, seed=1))
    params, energy = random_params(learner, task.support), jax.jit(learner.energies)
    surprise = energy(params, task.pooled()) * 13 / 7 - energy(params, task.support) * 12 / 7
    found = predict(learner, task.support, task.query.inputs, params)
    np.testing.assert_allclose(-found.log_density(task.query.targets), surprise)


@pytest.mark.parametrize(("latent", "attentive"), [(False, False), (True, False), (True, True)])
def test_a_neural_process_ignores_the_order_and_repeats_of_its_examples(latent, attentive):
    learner, support, queries = NeuralProcess(latent, attentive, 8, 3), points(5), points(4, seed=1).inputs
    params, twice = random_params(learner, support), np.random.default_rng(0).permutation(10) % 5
    expected = predict(learner, support, queries, params)
    assert_close(
        predict(learner, jax.tree.map(lambda leaf: leaf[twice], support), queries, params), expected, 1e-9
    )
    assert not np.allclose(flat(predict(learner, points(5, seed=2), queries, params)), flat(expected))


def test_uniform_attention_recovers_the_mean():
    attentive, support, queries = (
        NeuralProcess(attentive=True, width=8),
        points(5),
        points(4, seed=1).inputs,
    )
    params = random_params(attentive, support)
    attention = params["networks"]["attention"] = jax.tree.map(np.zeros_like, params["networks"]["attention"])
    for name in ("value", "out"):
        attention[name]["kernel"] += np.eye(8).reshape(attention[name]["kernel"].shape)
    assert_close(
        *(predict(learner, support, queries, params) for learner in (attentive, NeuralProcess(width=8))), 1e-9
    )
