"""Each meta-gradient against its closed form on a quadratic."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from fewshot_jax import inner, methods
from fewshot_jax.errors import UserError
from fewshot_jax.nets.mlp import mlp
from fewshot_jax.nets.weights import noise_like, random_signs
from tests.inner.quadratic import HESSIAN, TASK, adapted, descend, design, meta_gradient, regressor, slope
from tests.toys import KEY, assert_close, dense, flat, random_task, random_variables, with_inner

pytestmark = pytest.mark.usefixtures("float64")

SGD, RATE = inner.SGD(0.1), inner.LearnedRates(0.125, "all")


class Ridge(inner.LearnedLoss):
    """Adds a learned multiple of the mean squared output."""

    def init(self, key):
        return jnp.array(0.25)

    def bind(self, params):
        return lambda support, outputs: (
            inner.prediction_error(support, outputs) + params * (outputs**2).mean()
        )


def test_reptile_is_the_start_minus_the_end_on_support_and_queries_together():
    learner, variables, theta = regressor(3, SGD, inner.Reptile())
    end = theta
    for _ in range(3):
        end = end - 0.1 * (slope(end) + slope(end, TASK.query)) / 2
    assert_allclose(flat(meta_gradient(learner, variables)), theta - end)
    assert_allclose(adapted(learner, variables), descend(theta, 3, 0.1))


@pytest.mark.parametrize(("solver", "iterations"), [("cg", 4), ("neumann", 300)])
def test_implicit_gradients_match_a_dense_solve(solver, iterations):
    learner, variables, theta = regressor(300, SGD, inner.Implicit(2.0, solver, iterations))
    minimum = theta - np.linalg.solve(HESSIAN + 2 * np.eye(4), slope(theta))
    assert_allclose(adapted(learner, variables), minimum)
    expected = np.linalg.solve(np.eye(4) + HESSIAN / 2, slope(minimum, TASK.query))
    assert_allclose(flat(meta_gradient(learner, variables)), expected, rtol=1e-6)


def test_implicit_gradients_reach_the_inner_loss_and_the_frozen_body():
    loop = inner.InnerLoop(300, SGD, inner.Implicit(1.0, iterations=4))
    learner = dataclasses.replace(methods.anil(mlp(3)), inner=loop, inner_loss=Ridge())
    variables = jax.tree.map(lambda leaf: np.asarray(leaf, float), learner.init(KEY, TASK))
    random, params = np.random.default_rng(0), variables["params"]
    direction = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), params)
    loss = jax.jit(
        lambda step: learner.loss(
            {"params": optax.tree.add_scale(params, step, direction), "statistics": {}}, TASK, KEY
        )[0]
    )
    assert_allclose(
        flat(meta_gradient(learner, variables)) @ flat(direction), (loss(1e-6) - loss(-1e-6)) / 2e-6, 1e-5
    )


@pytest.mark.parametrize(
    "update",
    [
        inner.LearnedRates(0.1, "tensor", 2, 4),
        inner.Bounded(inner.Optimizer(optax.sgd, 0.1, (("momentum", 0.9),)), 0.5),
    ],
)
def test_forward_mode_equals_reverse_mode_and_the_start_is_first_order(update):
    learner, variables, _ = regressor(8, update, inner.ForwardMode(), inner_loss=Ridge())
    forward = meta_gradient(learner, variables)
    reverse = meta_gradient(with_inner(learner, meta_gradient=inner.unrolled), variables)
    assert_allclose(flat(forward["meta"]), flat(reverse["meta"]))
    assert_allclose(flat(forward["head"]), slope(adapted(learner, variables), TASK.query))


def test_evolution_strategies_are_exact_along_the_axes_of_a_quadratic():
    def solve(theta):
        return {"loss": theta @ HESSIAN @ theta / 2}

    theta = np.array([1.0, -2, 3, 0.5])
    gradient, _ = inner.EvolutionStrategies(4, 0.3).estimate(solve, theta, lambda i: 2 * jnp.eye(4)[i])
    assert_allclose(gradient, HESSIAN @ theta)


def test_evolution_strategies_approach_the_exact_meta_gradient():
    learner, variables, _ = regressor(2, SGD, inner.EvolutionStrategies(4000))
    exact = meta_gradient(with_inner(learner, meta_gradient=inner.unrolled), variables)
    assert_close(meta_gradient(learner, variables), exact, 0.08)


def test_evograd_differentiates_the_shares_of_two_copies():
    learner, variables, _ = regressor(2, SGD, inner.EvoGrad(0.01, 0.05), inner_loss=Ridge())
    theta, rows = adapted(learner, variables), design(TASK.support)
    keys = jax.random.split(jax.random.split(KEY)[1])
    copies = np.array(
        [theta + 0.01 * flat(noise_like(key, variables["params"]["head"], random_signs)) for key in keys]
    )
    outputs = copies @ rows.T
    penalties = (outputs**2).mean(axis=1)
    shares = softmax(-(((outputs - TASK.support.targets.T) ** 2).mean(axis=1) + 0.25 * penalties) / 0.05)
    mixed = shares @ copies
    expected = slope(mixed, TASK.query) @ (-(shares * penalties) @ (copies - mixed) / 0.05)
    assert expected != 0
    assert_allclose(meta_gradient(learner, variables)["meta"]["loss"], expected)


@pytest.mark.parametrize("decay", [0, 0.5])
def test_hyperdistill_pulls_back_through_one_step_at_the_decaying_mean(decay):
    learner, variables, theta = regressor(3, RATE, inner.HyperDistill(decay, refit_every=0))
    path = np.array([descend(theta, steps, 0.125) for steps in range(4)])
    shares = decay ** np.array([2, 1, 0])  # With no decay, only the last step: the one-step gradient.
    point = shares @ path[:3] / shares.sum()
    gradient = meta_gradient(learner, variables)
    assert_allclose(flat(gradient["meta"]), -shares.sum() * slope(point) @ slope(path[3], TASK.query))
    assert_allclose(flat(gradient["head"]), slope(path[3], TASK.query))


def test_hyperdistill_fits_its_scale_to_the_straight_line():
    learner, variables, theta = regressor(2, RATE, inner.HyperDistill(0, refit_every=2))
    end = descend(theta, 2, 0.125)
    pull = slope(end, TASK.query)
    along_line = -slope((theta + end) / 2) @ pull - slope(theta) @ (pull - 0.125 * HESSIAN @ pull)
    scale = along_line / (-slope(descend(theta, 1, 0.125)) @ pull)
    first, report = meta_gradient(learner, variables, report=True)
    second, later = meta_gradient(learner, variables | report.state, report=True)
    assert_allclose(flat(second["meta"]), scale * flat(first["meta"]))
    assert_allclose(later.state["meta_gradient"]["fit"], report.state["meta_gradient"]["fit"])


@pytest.mark.parametrize(
    ("done", "shares", "second_order"),
    [(0, [1, 1, 1], False), (5, [0.5, 0.5, 2], True), (12, [0, 0, 3], True)],
)
def test_annealing_ends_at_the_exact_meta_gradient(done, shares, second_order):
    learner, variables, theta = regressor(3, SGD, inner.Annealed(every_step_for=10, first_order_for=5))
    variables["meta_gradient"]["outer_steps"] = np.array(float(done))
    back = np.eye(4) - second_order * 0.1 * HESSIAN
    each = [np.linalg.matrix_power(back, k) @ slope(descend(theta, k, 0.1), TASK.query) for k in (1, 2, 3)]
    gradient, report = meta_gradient(learner, variables, report=True)
    assert_allclose(flat(gradient), np.array(shares) @ each / 3)
    assert report.state["meta_gradient"]["outer_steps"] == done + 1


def test_example_weights_start_at_one_and_scale_each_examples_gradient():
    weights = inner.ExampleWeights()
    learner, variables, theta = regressor(1, SGD, inner_loss=weights)
    assert_allclose(adapted(learner, variables), descend(theta, 1, 0.1))
    params = variables["params"]["meta"]["loss"]
    params["output"] = -np.array(params["kernel"])
    outputs = design(TASK.support) @ theta
    each = weights.weigh(params, TASK.support.target.losses(outputs[:, None], TASK.support.targets))
    gradient = design(TASK.support).T @ (each * (outputs - TASK.support.targets[:, 0])) / 4
    assert np.ptp(each) > 0.05
    assert_allclose(adapted(learner, variables), theta - 0.1 * gradient)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inner": inner.InnerLoop(2, RATE, inner.Reptile())}, "Reptile trains only the start"),
        ({"inner": inner.InnerLoop(2, SGD, inner.Reptile()), "adapts": ("head",)}, "adapt everything"),
        ({"inner": inner.InnerLoop(2, RATE, inner.Implicit())}, "cannot train an inner update"),
        ({"inner": inner.InnerLoop(2, SGD, inner.ForwardMode())}, "1 to 256, not 0"),
        ({"inner": inner.InnerLoop(2, inner.LSTM(0.1), inner.ForwardMode())}, "use rates per tensor"),
        ({"inner": inner.InnerLoop(2, RATE, inner.EvoGrad())}, "learns nothing"),
        ({"inner": inner.InnerLoop(2, SGD, inner.HyperDistill())}, "learn nothing"),
        ({"inner": inner.InnerLoop(2, inner.LSTM(0.1), inner.HyperDistill())}, "cannot keep a state"),
        (
            {"inner": inner.InnerLoop(2, SGD, inner.first_order), "inner_loss": Ridge()},
            "cannot train an inner loss",
        ),
        ({"inner": inner.InnerLoop(2, SGD, inner.EvolutionStrategies()), "norm": "running"}, "normalise by"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_before_it_runs(changes, message):
    with pytest.raises(UserError, match=message):
        jax.eval_shape(dataclasses.replace(methods.maml(dense()), **changes).init, KEY, random_task())


@pytest.mark.parametrize(
    ("name", "flat_memory"),
    [
        *(
            (name, True)
            for name in ("fomaml", "reptile", "imaml", "forward_mode", "es_maml", "evograd", "hyperdistill")
        ),
        ("maml", False),
    ],
)
def test_memory_in_the_number_of_steps(name, flat_memory):
    def scratch_bytes(steps):
        learner = methods.METHODS[name](mlp(32), steps=steps)
        variables = random_variables(learner, TASK)
        gradient = jax.grad(lambda params, rest: learner.loss(rest | {"params": params}, TASK, KEY)[0])
        return (
            jax.jit(gradient)
            .lower(variables["params"], variables)
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert (scratch_bytes(200) < 1.1 * scratch_bytes(10)) == flat_memory
