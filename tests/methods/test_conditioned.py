"""Starts that depend on the support set."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from fewshot_jax import inner, methods
from fewshot_jax.heads.conditioned import LatentCodes
from fewshot_jax.learners.modulation import Modulation
from fewshot_jax.methods import METHODS
from fewshot_jax.nets import Backbone
from fewshot_jax.nets.mlp import mlp
from tests.methods.test_meta_gradients import assert_matches_finite_differences
from tests.toys import KEY, dense, logits, random_task, random_variables

pytestmark = pytest.mark.usefixtures("float64")


def test_proto_maml_without_steps_has_protonets_probabilities():
    task, learner = random_task(), METHODS["proto_maml"](dense(), steps=0)
    variables = random_variables(learner, task)
    ours, theirs = (logits(each, variables, task) for each in (learner, methods.protonet(dense())))
    assert_allclose(softmax(ours, axis=1), softmax(theirs, axis=1))


@pytest.mark.parametrize(
    "learner",
    [
        METHODS["proto_maml"](dense(), steps=2, rate=0.1),
        METHODS["mmaml"](dense(), steps=2, rate=0.1),
        dataclasses.replace(
            METHODS["leo"](dense(), code_steps=1, weight_steps=1), head=LatentCodes(4, stay=0)
        ),
        dataclasses.replace(
            methods.npmaml(dense(), stop_gradient="none"),
            inner=inner.InnerLoop(2, inner.Bounded(inner.Curvature(0.5), 0.1)),
        ),
    ],
)
def test_the_meta_gradient_passes_through_the_start(learner):
    assert_matches_finite_differences(learner, random_task())


def test_a_step_on_leos_codes_is_a_preconditioned_step_on_its_weights():
    task = random_task(shape=(5,))
    learner = methods.Composed(
        Backbone.of(), LatentCodes(4), ("head/codes",), inner.InnerLoop(1, inner.SGD(0.3))
    )
    variables = random_variables(learner, task)
    before, after = (
        learner.for_testing(steps=steps).adapt(variables, task.support, KEY).head for steps in (0, 1)
    )
    features, decoder = np.asarray(task.support.inputs), variables["params"]["head"]["decoder"][:5]
    gradient = features.T @ (softmax(features @ before, axis=1) - np.eye(3)[task.support.targets]) / 6
    assert_allclose(after - before, -0.3 * decoder @ decoder.T @ gradient)


def test_leo_samples_in_training_only():
    task, learner = (
        random_task(shape=(5,)),
        METHODS["leo"](Backbone.of(), code_size=4, code_steps=0, weight_steps=0),
    )
    variables = random_variables(learner, task)
    for each, same in ((learner, False), (learner.for_testing(), True)):
        first, second = (each.adapt(variables, task.support, jax.random.key(seed)).head for seed in (0, 1))
        assert np.allclose(first, second) == same


def test_mmaml_starts_as_maml():
    task, learner = random_task(), METHODS["mmaml"](dense(), steps=2, rate=0.3)
    variables = jax.tree.map(lambda leaf: np.asarray(leaf, float), jax.jit(learner.init)(KEY, task))
    plain = dataclasses.replace(learner, modulation=None)
    assert_allclose(logits(learner, variables, task), logits(plain, variables, task))


def test_modulated_parameters_compute_film():
    network, random = mlp(3), np.random.default_rng(0)
    inputs, film = random.normal(size=(4, 2)), random.normal(size=(2, 6))
    body, statistics, _ = network.init(KEY, inputs)
    expected = inputs
    for name, (scale, shift) in zip(network.names, np.split(film, 2, axis=1), strict=True):
        layer = body[name]["Dense_0"]
        expected = np.maximum((expected @ layer["kernel"] + layer["bias"]) * (1 + scale) + shift, 0)
    modulated = Modulation(network).apply(jnp.asarray(film), optax.tree.cast(body, float))
    assert expected.any()
    assert_allclose(network.apply(modulated, statistics, inputs), expected)
