"""Meta-gradients against finite differences, closed forms and the equations written out."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fewshot_jax import inner, methods
from fewshot_jax.nets import Backbone, conv4
from fewshot_jax.task import Examples, Task
from tests.toys import KEY, assert_close, dense, flat, random_task, random_variables, with_inner

pytestmark = pytest.mark.usefixtures("float64")

CONV4 = conv4(3, tuned=True)
IMAGE = (16, 16, 1)


def loss_of_params(learner, variables, task):
    return lambda params: learner.loss(variables | {"params": params}, task, KEY)[0]


def slopes(function, params, gradient, directions=3, step=1e-6):
    """Directional derivatives: (according to `gradient`, by central differences)."""
    random = np.random.default_rng(5)
    pairs = []
    for _ in range(directions):
        direction = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), params)
        up, down = (
            function(jax.tree.map(lambda p, d, s=sign: np.asarray(p) + s * d, params, direction))
            for sign in (step, -step)
        )
        pairs.append((flat(gradient) @ flat(direction), float(up - down) / (2 * step)))
    return np.transpose(pairs)


def assert_matches_finite_differences(learner, task):
    variables = random_variables(learner, task)
    both = jax.jit(jax.value_and_grad(loss_of_params(learner, variables, task)))
    params = variables["params"]
    np.testing.assert_allclose(*slopes(lambda p: both(p)[0], params, both(params)[1]), rtol=1e-5)


@pytest.mark.parametrize("name", ["maml", "anil", "boil", "boil4", "protonet"])
def test_exact_methods_on_conv4(name):
    assert_matches_finite_differences(methods.METHODS[name](CONV4), random_task(shape=IMAGE))


@pytest.mark.parametrize(
    "learner",
    [
        methods.maml(dense(), "running", rate=0.3),
        methods.maml(dense(), "batch", rate=0.3),
        methods.maml(dense(), steps=8, rate=0.1),  # Long enough to be rematerialised.
        methods.boil4(dense(), "running"),
        methods.boil(dense(), adapts=("*/scale",)),
        methods.unicorn_maml(dense(), first_order=False, rate=0.3),
        methods.npmaml(dense(), stop_gradient="none", steps=2),
    ],
)
def test_exact_variants(learner):
    assert_matches_finite_differences(learner, random_task())


@pytest.mark.parametrize("shared_head", [False, True])
def test_first_order_is_the_query_gradient_at_the_adapted_weights(shared_head):
    task = random_task()
    build = methods.unicorn_maml if shared_head else methods.maml
    learner = build(dense(), rate=0.3, first_order=True)
    variables = random_variables(learner, task)
    actual = jax.jit(jax.grad(loss_of_params(learner, variables, task)))(variables["params"])

    adapted = jax.jit(learner.adapt)(variables, task.support, KEY).params
    expected = jax.jit(jax.grad(loss_of_params(methods.maml(dense(), steps=0), variables, task)))(adapted)
    if shared_head:
        expected["head"] = jax.tree.map(lambda copies: copies.sum(-1, keepdims=True), expected["head"])
    assert_close(actual, expected, 1e-10)


@pytest.mark.parametrize("steps", [1, 3, 7])
def test_linear_regression_has_its_closed_form_in_both_orders(steps):
    random, rate = np.random.default_rng(0), 0.1
    support, query = (Examples(random.normal(size=(6, 3)), random.normal(size=(6, 1))) for _ in range(2))
    task, learner = Task(support, query), methods.maml(Backbone.of(), steps=steps, rate=rate)
    variables = random_variables(learner, task)

    def quadratic(examples):  # The gradient of the mean squared error is hessian @ theta - pull.
        design = np.column_stack([np.ones(6), examples.inputs])
        return design.T @ design / 3, design.T @ examples.targets[:, 0] / 3

    (hessian, pull), (query_hessian, query_pull) = quadratic(support), quadratic(query)
    theta = flat(variables["params"])
    for _ in range(steps):
        theta = theta - rate * (hessian @ theta - pull)
    first = query_hessian @ theta - query_pull
    second = np.linalg.matrix_power(np.eye(4) - rate * hessian, steps) @ first

    assert not np.allclose(first, second, rtol=0.05)
    for meta_gradient, expected in ((inner.first_order, first), (inner.unrolled, second)):
        loss = loss_of_params(with_inner(learner, meta_gradient=meta_gradient), variables, task)
        assert_close(jax.jit(jax.grad(loss))(variables["params"]), expected, 1e-10)


def written_out(
    backbone,
    task,
    adapts=("early", "penult"),
    *,
    squared=False,
    pairs="mean",
    prototypes="before",
    stop_gradient="inner",
    points="examples",
    own_class=False,
):
    """Eq. 9, 11 and 12 with no stop-gradient. `held` gives the prototypes wherever they are constants."""
    ways = task.support.ways
    shots = len(task.support.targets) // ways

    def features(params, examples=task.support):
        return backbone.measure(params, examples.inputs, None)[0].reshape(len(examples.targets), -1)

    def means(params):
        return features(params).reshape(ways, shots, -1).mean(1)

    def distance(a, b):
        return jnp.square(a - b).sum(-1) ** (1 if squared else 0.5)

    def loss(params, held):
        def repulsion(params):
            centres = means(held) if stop_gradient in ("inner", "both") else means(params)
            rows = features(params) if points == "examples" else means(params)
            owner = np.repeat(range(ways), len(rows) // ways)
            i, j = np.nonzero(own_class | (owner[:, None] != np.arange(ways)))
            return -distance(rows[i], centres[j]).sum() / (len(i) if pairs == "mean" else shots)

        gradient = jax.grad(repulsion)(params)
        stepped = params | {
            name: jax.tree.map(lambda p, g: p - 0.5 * g, params[name], gradient[name]) for name in adapts
        }
        if stop_gradient in ("outer", "both"):
            centres = means(held)
        else:
            centres = means(params if prototypes == "before" else stepped)
        logits = -distance(features(stepped, task.query)[:, None], centres)
        return optax.softmax_cross_entropy_with_integer_labels(logits, task.query.targets).mean()

    return jax.jit(loss)


@pytest.mark.parametrize(("name", "adapts"), [("npmaml", ("early", "penult")), ("npmaml4", ("penult",))])
def test_npmaml_on_conv4_holds_the_stopped_prototypes_constant(name, adapts):
    task, learner = random_task(shots=1, shape=IMAGE), methods.METHODS[name](CONV4, "batch")
    variables = random_variables(learner, task)
    params, reference = variables["params"], written_out(conv4(3, tuned=False), task, adapts)
    value, gradient = jax.jit(jax.value_and_grad(loss_of_params(learner, variables, task)))(params)
    np.testing.assert_allclose(value, reference(params, params), rtol=1e-9)
    np.testing.assert_allclose(*slopes(lambda p: reference(p, params), params, gradient), rtol=1e-5)
    # Prototypes that follow the parameters give other slopes, though the loss is the same.
    assert not np.allclose(*slopes(lambda p: reference(p, p), params, gradient), rtol=1e-3)


@pytest.mark.parametrize(
    "reading",
    [
        {},
        {"squared": True},
        {"pairs": "sum"},
        {"prototypes": "after"},
        {"stop_gradient": "outer"},
        {"stop_gradient": "both"},
        {"stop_gradient": "none"},
        {"points": "means"},
        {"own_class": True},
    ],
    ids=str,
)
def test_each_reading_of_the_equations(reading):
    task, learner = random_task(), methods.npmaml(dense(), "batch", **reading)
    variables = random_variables(learner, task)
    params, reference = variables["params"], written_out(dense(), task, **reading)
    gradient = jax.jit(jax.grad(loss_of_params(learner, variables, task)))(params)
    np.testing.assert_allclose(*slopes(lambda p: reference(p, params), params, gradient), rtol=1e-5)


def test_removing_the_stop_changes_the_meta_gradient():
    task = random_task()
    learners = [methods.npmaml(dense(), stop_gradient=where) for where in ("inner", "outer", "both", "none")]
    variables = random_variables(learners[0], task)
    gradients = [
        flat(jax.jit(jax.grad(loss_of_params(one, variables, task)))(variables["params"])) for one in learners
    ]
    for a, b in itertools.combinations(gradients, 2):
        assert np.linalg.norm(a - b) > 0.01 * np.linalg.norm(b)
