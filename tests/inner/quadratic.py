"""Linear regression, whose inner loop and meta-gradients have closed forms."""

import jax
import numpy as np

from fewshot_jax import heads, inner
from fewshot_jax.methods import Composed
from fewshot_jax.nets import Backbone
from fewshot_jax.task import Examples, Task
from tests.toys import KEY, flat, random_variables

_random = np.random.default_rng(0)
TASK = Task(*(Examples(_random.normal(size=(8, 3)), _random.normal(size=(8, 1))) for _ in range(2)))


def design(examples):
    return np.column_stack([np.ones(8), examples.inputs])


HESSIAN = design(TASK.support).T @ design(TASK.support) / 4


def slope(theta, examples=TASK.support):
    """The gradient of the mean squared error, for theta = (bias, kernel)."""
    return design(examples).T @ (design(examples) @ theta - examples.targets[:, 0]) / 4


def descend(theta, steps, rate):
    for _ in range(steps):
        theta = theta - rate * slope(theta)
    return theta


def regressor(steps, update, meta_gradient=inner.unrolled, **parts):
    """The learner, its variables with a random start, and that start."""
    learner = Composed(
        Backbone.of(), heads.Linear(), ("*",), inner.InnerLoop(steps, update, meta_gradient), **parts
    )
    variables = jax.tree.map(lambda leaf: np.asarray(leaf, float), learner.init(KEY, TASK))
    variables["params"]["head"] = random_variables(learner, TASK)["params"]["head"]
    return learner, variables, flat(variables["params"]["head"])


def adapted(learner, variables, task=TASK):
    return flat(jax.jit(learner.adapt)(variables, task.support, KEY).params["head"])


def meta_gradient(learner, variables, task=TASK, report=False):
    def loss(params):
        return learner.loss(variables | {"params": params}, task, KEY)

    found = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    return found if report else found[0]
