"""Each inner update against its rule written out."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from fewshot_jax import inner, methods
from fewshot_jax.inner.recurrent import encode
from tests.inner.quadratic import HESSIAN, TASK, adapted, descend, meta_gradient, regressor, slope
from tests.toys import KEY, dense, flat, logits, random_task, random_variables

pytestmark = pytest.mark.usefixtures("float64")


def step_once(update, params, weights, gradient):
    step = inner.Step(jnp.int32(0), jnp.array(0.7), weights)
    return update(params, update.start(params, weights), weights, gradient, step)[0]


@pytest.mark.parametrize(
    "update",
    [
        *(inner.LearnedRates(0.1, per) for per in ("weight", "tensor", "all")),
        inner.LearnedRates(0.1, positive=True),
        inner.Curvature(0.1),
        inner.Mirror(0.1),
        inner.Bounded(inner.SGD(0.1), 1e6),
        inner.PerStepNorms(inner.LearnedRates(0.1, "tensor", 3), 3),
        inner.Optimizer(optax.sgd, 0.1),
    ],
)
def test_it_starts_as_gradient_descent(update):
    learner, variables, theta = regressor(3, update)
    assert_allclose(adapted(learner, variables), descend(theta, 3, 0.1), rtol=1e-6)


def test_a_rates_gradient_is_minus_the_product_of_the_two_slopes_even_when_it_is_negative():
    learner, variables, theta = regressor(1, inner.LearnedRates(-0.125))
    rates = meta_gradient(learner, variables)["meta"]["update"]
    assert_allclose(flat(rates), -slope(theta) * slope(descend(theta, 1, -0.125), TASK.query))


def test_each_stage_has_its_rate_and_the_last_one_serves_further_steps():
    learner, variables, theta = regressor(7, inner.LearnedRates(0, "all", stages=2, stage_steps=2))
    variables["params"]["meta"]["update"]["rates"] = np.array([0.3, 0.05])
    assert_allclose(adapted(learner, variables), descend(descend(theta, 2, 0.3), 5, 0.05))


def test_masked_weights_never_move_yet_their_scores_learn():
    learner, variables, theta = regressor(1, inner.Sparse(0.1), inner.first_order)
    variables["params"]["meta"]["update"]["head"] = {
        "bias": np.ones(1),
        "kernel": np.array([[-1.0], [2], [-3]]),
    }
    after = theta - 0.1 * np.array([1, 0, 1, 0]) * slope(theta)
    gradient = meta_gradient(learner, variables)
    assert_allclose(adapted(learner, variables), after)
    assert_allclose(flat(gradient["head"]), slope(after, TASK.query))
    assert_allclose(flat(gradient["meta"]), -0.1 * slope(theta) * slope(after, TASK.query))


def test_curvature_is_a_kronecker_product():
    random = np.random.default_rng(0)
    gradient = random.normal(size=(3, 3, 2, 4))
    spatial, inputs, outputs = (random.normal(size=(size, size)) for size in (9, 2, 4))
    params = {"kernel": {"spatial": spatial, "in": inputs, "out": outputs}}
    after = step_once(inner.Curvature(0.5), params, {"kernel": 0 * gradient}, {"kernel": gradient})
    assert_allclose(flat(after), -0.5 * np.kron(np.kron(spatial, inputs), outputs) @ gradient.ravel())


def test_mirror_descent_under_the_hessian_solves_a_quadratic_in_one_step():
    weights = {"kernel": np.array([[1.0], [-2], [3], [0.5]])}
    params = inner.Mirror(1).init(KEY, weights)
    params["kernel"]["in"] = np.linalg.cholesky(np.linalg.inv(HESSIAN))
    after = step_once(inner.Mirror(1), params, weights, {"kernel": slope(flat(weights))[:, None]})
    assert_allclose(slope(flat(after)), 0, atol=1e-12)


def test_bounded_steps_are_projected_gradient_descent_and_the_radius_learns_only_while_it_binds():
    learner, variables, start = regressor(4, inner.Bounded(inner.SGD(0.1), 0.05))
    theta = start
    for _ in range(4):
        moved = descend(theta, 1, 0.1) - start
        theta = start + moved * min(1, 0.05 / np.linalg.norm(moved))
    assert_allclose(adapted(learner, variables), theta)
    assert_allclose(np.linalg.norm(theta - start), 0.05)
    assert meta_gradient(learner, variables)["meta"]["update"]["own"] != 0
    variables["params"]["meta"]["update"]["own"] = np.array(5.0)
    assert meta_gradient(learner, variables)["meta"]["update"]["own"] == 0


def test_an_lstm_with_open_forget_gates_is_gradient_descent():
    learner, variables, theta = regressor(3, inner.LSTM(0.1))
    first = theta
    for _ in range(3):
        first = expit(6) * first - 0.1 * slope(first)
    assert_allclose(adapted(learner, variables), first)
    variables["params"]["meta"]["update"]["output"]["bias"] = np.array([50.0, 0])
    assert_allclose(adapted(learner, variables), descend(theta, 3, 0.1))


@pytest.mark.parametrize("gated", [True, False])
def test_an_lstm_treats_every_weight_alike(gated):
    update, random = inner.LSTM(0.1, gated, layers=2, units=3), np.random.default_rng(0)
    weights, gradient = random.normal(size=(2, 2100))  # More than one chunk.
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), update.init(KEY, {"w": weights}))
    step = jax.jit(lambda w, g: step_once(update, params, {"w": w}, {"w": g})["w"])
    assert_allclose(step(weights[::-1], gradient[::-1])[::-1], step(weights, gradient))
    assert np.std(step(weights, gradient) - weights) > 1e-3


def test_the_lstms_encoding():
    assert_allclose(encode(np.array([-(np.e**5), 0, np.e**-11])), [[0.5, -1], [-1, 0], [-1, np.e**-1]])


def test_shares_take_turns():
    shares = (inner.Share(("*/bias",), inner.SGD(0.2), stop=2), inner.Share(("*/kernel",), inner.SGD(0.1), 2))
    learner, variables, theta = regressor(3, inner.Shared(shares))
    expected = descend(descend(theta, 2, np.array([0.2, 0, 0, 0])), 1, np.array([0, 0.1, 0.1, 0.1]))
    assert_allclose(adapted(learner, variables), expected)


def test_each_step_adds_its_own_offsets_to_the_norms():
    task, learner = random_task(), methods.METHODS["maml_plus_plus"](dense(), steps=2)
    variables = random_variables(learner, task)
    update = variables["params"]["meta"]["update"]
    update["update"] = optax.tree.zeros_like(update["update"])
    shifted = jax.tree.map(lambda leaf: leaf, variables)
    for part, offsets in update["own"].items():
        norm = shifted["params"][part]["Norm_0"]
        norm.update({name: norm[name] + each.sum(0) for name, each in offsets["Norm_0"].items()})
    assert_allclose(logits(learner, variables, task), logits(methods.maml(dense(), steps=0), shifted, task))


def test_a_minibatch_holds_distinct_real_examples_and_differs_between_steps():
    support = random_task(shots=4).support.replace(mask=np.arange(12) < 8)
    batches = [inner.Minibatch(5)(support, jax.random.key(seed))[0] for seed in range(2)]
    assert all(batch.mask.all() and len(np.unique(batch.inputs, axis=0)) == 5 for batch in batches)
    assert not np.array_equal(batches[0].inputs, batches[1].inputs)
