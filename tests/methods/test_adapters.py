import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from fewshot_jax import heads
from fewshot_jax.methods import Composed, adapters
from fewshot_jax.nets import Backbone
from fewshot_jax.nets.resnet12 import Layer
from fewshot_jax.task import Examples, score
from tests.toys import KEY, assert_close, dense, logits, random_task, random_variables


@pytest.mark.parametrize("name", ["finetune", "pmf", "tsa"])
def test_at_rate_zero_it_is_the_cosine_protonet(name):
    learner, task = adapters.METHODS[name](dense(), rate=0.0, test_steps=2), random_task()
    variables = random_variables(learner, task)
    expected = logits(Composed(dense(), heads.Cosine(10)), variables, task)
    assert_close(logits(learner.for_testing(), variables, task), expected, 1e-5)


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("finetune", {"kernel", "scale", "shift"}),
        ("pmf", {"kernel", "scale", "shift"}),
        ("fit", {"scale", "shift"}),
    ],
)
def test_what_the_steps_change_in_the_body(name, changed):
    learner, task = adapters.METHODS[name](dense(), test_steps=2).for_testing(), random_task()
    variables = random_variables(learner, task)
    after = flatten_dict(jax.jit(learner.adapt)(variables, task.support, KEY).params)
    before = flatten_dict(variables["params"])
    assert {path[-1] for path in before if not np.array_equal(before[path], after[path])} == changed


def test_tsa_equals_adadelta_on_convolutions_beside_the_frozen_ones(float64):
    learner = adapters.tsa(Backbone.of(penult=Layer(2, 3)), "running", test_steps=3, rate=1.0).for_testing()
    task = random_task(shape=(3, 3, 2))
    variables = random_variables(learner, task)
    params, statistics = variables["params"]["penult"], variables["statistics"]["penult"]["norm"]

    def outputs(extra, queries):
        def features(images):
            maps = jax.lax.conv_general_dilated(
                images, params["kernel"], (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
            )
            maps = (maps + images @ extra["beside"] - statistics["mean"]) / jnp.sqrt(
                statistics["variance"] + 1e-5
            )
            return (maps * params["norm"]["scale"] + params["norm"]["shift"]).reshape(
                len(images), -1
            ) @ extra["after"]

        means = features(task.support.inputs).reshape(3, 2, -1).mean(axis=1)
        return 10 * optax.cosine_similarity(features(queries)[:, None], means)

    rates = {"beside": optax.adadelta(1.0), "after": optax.adadelta(2.0)}
    optimizer, extra = (
        optax.partition(rates, {name: name for name in rates}),
        {"beside": jnp.zeros((2, 2)), "after": jnp.eye(18)},
    )
    gradient = jax.jit(
        jax.grad(lambda extra: score(outputs(extra, task.support.inputs), task.support)["loss"])
    )
    start, state = extra, optimizer.init(extra)
    for _ in range(3):
        changes, state = jax.jit(optimizer.update)(gradient(extra), state, extra)
        extra = optax.apply_updates(extra, changes)
    before, after = (jax.jit(outputs)(each, task.query.inputs) for each in (start, extra))
    assert_close(logits(learner, variables, task) - before, after - before, 1e-6)


def test_fit_scores_other_examples_than_it_fits_to_unless_a_class_has_one():
    support = Examples(np.zeros((8, 1)), np.array([0, 1, 1, 2, 2, 2, 2, 0]), np.arange(8) < 7, ways=3)
    draws = [adapters.Halves()(support, jax.random.key(seed)) for seed in range(4)]
    for shown, scored in draws:
        assert shown.membership.sum(axis=0).tolist() == scored.membership.sum(axis=0).tolist() == [1, 1, 2]
        assert (shown.mask & scored.mask).tolist() == [True] + [False] * 7
    assert len({tuple(shown.mask.tolist()) for shown, _ in draws}) > 1
