"""In float64, PyTorch's side of the benchmark computes what the library does."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

torch = pytest.importorskip("torch")

from benchmarks import torch_methods, torch_side  # noqa: E402
from benchmarks.cases import ADAPTATION, Case  # noqa: E402
from benchmarks.jax_side import build_learner  # noqa: E402
from tests.toys import KEY, assert_close, random_task, random_variables  # noqa: E402


def both_sides(work, method):
    case = Case(work, method, size=16, ways=3, shots=2, queries=2, filters=3)
    learner, task = build_learner(case), random_task(shape=(16, 16, 3))
    variables = random_variables(learner, task)
    arrays = flatten_dict(variables["params"], sep="/")
    weights = {name: torch_side.to_torch(np.array(array)).requires_grad_() for name, array in arrays.items()}
    images = [torch.tensor(np.asarray(part.inputs)) for part in (task.support, task.query)]
    return case, learner, task, variables, weights, images


@pytest.mark.parametrize("method", ADAPTATION)
def test_loss_and_meta_gradient(float64, method):
    case, learner, task, variables, weights, images = both_sides("train", method)
    ours = jax.jit(jax.value_and_grad(lambda p: learner.loss(variables | {"params": p}, task, KEY)[0]))
    loss, gradient = ours(variables["params"])
    theirs = torch_methods.task_loss(case, weights, *images)
    theirs.backward()
    assert_close(loss, theirs.item(), 1e-9)
    assert_close(
        flatten_dict(gradient, sep="/"),
        {name: torch_side.to_jax(w.grad) for name, w in weights.items()},
        1e-8,
    )


@pytest.mark.parametrize("functorch", [False, True])
@pytest.mark.parametrize("method", [method for method in ADAPTATION if method != "fomaml"])
def test_evaluation_loss(float64, method, functorch):
    case, learner, task, variables, weights, images = both_sides("evaluate", method)
    theirs = torch_methods.task_loss(case, weights, *images, functorch=functorch)
    assert_close(jax.jit(learner.solve)(variables, task, KEY)["loss"], theirs.item(), 1e-9)
