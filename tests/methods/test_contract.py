"""What holds for every method, and what each one adapts."""

import dataclasses
import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.neighbors import NearestCentroid

from fewshot_jax import inner, methods
from fewshot_jax.errors import UserError
from fewshot_jax.methods import METHODS
from fewshot_jax.nets import Backbone, conv4
from fewshot_jax.task import Task
from fewshot_jax.workdir.checkpoints import Checkpoints
from tests.toys import KEY, assert_close, dense, flat, logits, padded, random_task, random_variables

# Every method under its default normalisation, and each kind of method under the others.
LEARNERS = [(name, inspect.signature(method).parameters["norm"].default) for name, method in METHODS.items()]
LEARNERS += [(name, norm) for name in ("npmaml", "boil4", "maml") for norm in ("running", "batch")]
LEARNERS += [(name, "running") for name in ("reptile", "maml_plus_plus", "mmaml")]


@pytest.mark.parametrize(("name", "norm"), LEARNERS)
def test_the_contract(float64, tmp_path, name, norm):
    learner = METHODS[name](dense(), norm)
    real = not isinstance(learner, methods.Composed)
    task, traces = random_task(real=real), []

    def widened(task):
        ways = None if real else 5
        return Task(padded(task.support, 3, ways), padded(task.query, 2, ways))

    def answers_and_gradient(variables, task):
        def loss(params):
            return learner.loss(variables | {"params": params}, task, KEY)

        tester, query = learner.for_testing(), task.query
        outputs = tester.predict(tester.adapt(variables, task.support, KEY), query.inputs, query.mask)
        outputs = jnp.concatenate(outputs).swapaxes(0, 1) if real else outputs[:, :3]
        return outputs[:6], *jax.value_and_grad(loss, has_aux=True)(variables["params"])

    @jax.jit
    def compiled(variables, task):
        traces.append(task)
        return answers_and_gradient(variables, task)

    def everything(variables, task):
        return compiled(variables, widened(task))

    variables = random_variables(learner, widened(task))
    outputs, (_, report), gradient = expected = everything(variables, task)
    assert np.abs(flat(gradient)).max() > 0

    # Padding changes no logit, loss or statistic, nor a gradient that is not simply the loss's.
    compared = 2 if real or learner.inner.meta_gradient in (inner.unrolled, inner.first_order) else 3
    unpadded = jax.jit(lambda *arguments: answers_and_gradient(*arguments)[:compared])(variables, task)
    assert_close(unpadded, expected[:compared], 1e-7)

    # A query depends on the others only if the learner is transductive.
    others = task.query.inputs.at[1:].set(random_task(seed=1).query.inputs[1:])
    among_others = everything(variables, task.with_inputs(task.support.inputs, others))[0]
    assert learner.transductive == (norm == "batch")
    assert np.allclose(among_others[0], outputs[0]) != learner.transductive

    # Blank and duplicate images give finite gradients, from the first step of training on.
    copies, first = task.support.inputs[np.zeros(6, int)], jax.jit(learner.init)(KEY, widened(task))
    start = jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), first, variables)
    for images, state in itertools.product((0 * copies, 0 * copies + 1, copies), (variables, start)):
        assert np.isfinite(flat(everything(state, task.with_inputs(images, images)))).all()

    # It survives a checkpoint.
    checkpoints = Checkpoints(tmp_path, 1, "")
    checkpoints.save(1, jax.device_get(variables))
    np.testing.assert_array_equal(flat(everything(checkpoints.load(), task)), flat(expected))

    # Neither new values nor the state that it reports compile it again.
    everything(variables | report.state, random_task(seed=2, real=real))
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("name", "equivariant"), [("npmaml", True), ("protonet", True), ("unicorn_maml", True), ("maml", False)]
)
def test_relabelling_classes_permutes_the_logits(float64, name, equivariant):
    learner, task = METHODS[name](conv4(3)), random_task(shape=(16, 16, 1))
    variables, new_label = random_variables(learner, task), np.array([2, 0, 1])
    run = jax.jit(lambda support: learner.predict(learner.adapt(variables, support, KEY), task.query.inputs))
    relabelled = dataclasses.replace(task.support, targets=new_label[task.support.targets])
    assert np.allclose(run(relabelled)[:, new_label], run(task.support), atol=1e-9) == equivariant


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("maml", {"early", "penult", "head"}),
        ("anil", {"head"}),
        ("boil", {"early", "penult"}),
        ("boil4", {"penult"}),
        ("npmaml", {"early", "penult"}),
        ("npmaml4", {"penult"}),
        ("protonet", set()),
    ],
)
def test_what_adapts(name, changed):
    learner, task = METHODS[name](dense()), random_task()
    variables = random_variables(learner, task)
    after = jax.jit(learner.adapt)(variables, task.support, KEY).params
    before = {part: tree for part, tree in variables["params"].items() if tree}
    assert {part for part in before if not np.array_equal(flat(before[part]), flat(after[part]))} == changed


def test_a_frozen_prefix_runs_once_and_not_in_each_step():
    learner, task = methods.boil4(dense(), steps=4), random_task()
    program = jax.make_jaxpr(learner.adapt)(random_variables(learner, task), task.support, KEY)
    [loop] = [equation for equation in program.eqns if equation.primitive.name == "scan"]
    first_kernel = "[16,6]"
    assert first_kernel in str(program)
    assert first_kernel not in str(loop.params["jaxpr"])


def test_blank_and_duplicate_images_give_finite_gradients():
    learner, task = methods.npmaml(conv4(3), own_class=True), random_task(shots=1, shape=(16, 16, 1))
    variables = jax.jit(learner.init)(KEY, task)
    gradient = jax.jit(
        jax.grad(lambda params, task: learner.loss(variables | {"params": params}, task, KEY)[0])
    )
    copies = task.support.inputs[np.zeros(6, int)]
    for queries in (0 * copies, 0 * copies + 1, copies):
        assert np.isfinite(flat(gradient(variables["params"], task.with_inputs(queries[:3], queries)))).all()


def test_untrained_heads_match_scikit_learn(float64):
    task = random_task(shots=3, queries=10, shape=(5,))
    means = NearestCentroid().fit(task.support.inputs, task.support.targets).centroids_
    learner = methods.maml(Backbone.of())
    variables, queries = random_variables(learner, task), np.asarray(task.query.inputs)
    nil, prototype = (
        logits(learner.for_testing(predictor), variables, task) for predictor in ("nil", "prototype")
    )
    np.testing.assert_allclose(nil, cosine_similarity(queries, means))
    np.testing.assert_allclose(prototype, -euclidean_distances(queries, means, squared=True))


def test_zero_test_steps_make_npmaml_a_protonet():
    learner, task = methods.npmaml(dense()), random_task()
    variables = random_variables(learner, task)
    expected = logits(methods.protonet(dense(), squared=False), variables, task)
    np.testing.assert_array_equal(logits(learner.for_testing(steps=0), variables, task), expected)
    assert not np.allclose(logits(learner.for_testing(), variables, task), expected)


def test_running_statistics_move_towards_the_whole_tasks():
    learner, task = methods.protonet(dense(), "running"), random_task()
    variables = jax.jit(learner.init)(KEY, task)
    stored = jax.jit(learner.loss)(variables, task, KEY)[1].state["statistics"]["early"]["Norm_0"]
    inputs = np.concatenate([task.support.inputs, task.query.inputs]).reshape(12, -1)
    maps = inputs @ variables["params"]["early"]["Dense_0"]["kernel"]
    np.testing.assert_allclose(stored["mean"], 0.1 * maps.mean(0), rtol=1e-4)
    np.testing.assert_allclose(stored["variance"], 0.9 + 0.1 * maps.var(0), rtol=1e-4)


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(UserError, match="'penlut' matches no parameter"):
        jax.eval_shape(methods.boil(dense(), adapts=("penlut",)).init, KEY, random_task())
