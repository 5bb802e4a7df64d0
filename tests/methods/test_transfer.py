"""Whole classification, and the methods that condition or search over a backbone."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma, softmax

from fewshot_jax import heads, inner
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Pairs
from fewshot_jax.inner.loop import Hyper, Problem
from fewshot_jax.learners.hierarchical import Langevin, divergence, task_posterior
from fewshot_jax.learners.searched import evolve
from fewshot_jax.learners.whole_classification import feature_spread, hyperplane_variation
from fewshot_jax.methods import METHODS, Composed, WholeClassification
from fewshot_jax.nets import Backbone
from fewshot_jax.task import Task
from tests.toys import KEY, assert_close, blobs, dense, flat, logits, random_task, random_variables

pytestmark = pytest.mark.usefixtures("float64")


def pairs(shape=(4, 4, 1)):
    return random_task(ways=4, shots=1, queries=1, shape=shape)


def test_pairs_are_two_images_of_a_class_and_labels_count_the_classes_of_all_datasets():
    drawn = Episodes([blobs((2, 5, 3)), blobs((4, 2))], "train", Pairs(8)).draw(0, 0, 100)
    class_of_row = np.repeat(range(5), (2, 5, 3, 4, 2))
    for part in (drawn.support, drawn.query):
        np.testing.assert_array_equal(class_of_row[part.inputs], drawn.support.targets)
    assert (drawn.support.inputs != drawn.query.inputs).all()
    assert (drawn.support.ways, len(np.unique(drawn.support.inputs))) == (5, 16)
    assert all(len(set(labels < 3)) == 1 for labels in drawn.support.targets)


def test_the_loss_is_cross_entropy_shared_with_the_teachers_softened_answers():
    learner, task = WholeClassification(METHODS["simple_shot"](Backbone.of()), distil=0.25), pairs((5,))
    variables, batch = random_variables(learner, task), task.pooled()
    own, teachers = (
        (batch.inputs - batch.inputs.mean(0)) @ each["classifier"]["kernel"] + each["classifier"]["bias"]
        for each in (variables["params"], variables["teacher"])
    )
    error = -np.log(softmax(own, axis=1)[range(8), batch.targets]).mean()
    imitation = stats.entropy(softmax(teachers / 4, axis=1), softmax(own / 4, axis=1), axis=1).mean()
    loss, report = jax.jit(learner.loss)(variables, task, KEY)
    assert loss == pytest.approx(0.75 * error + 0.25 * 16 * imitation)
    np.testing.assert_allclose(report.state["centre"], 0.9 * variables["centre"] + 0.1 * batch.inputs.mean(0))


def test_a_student_starts_anew_under_its_teacher_and_any_other_stage_goes_on():
    learner, task = WholeClassification(METHODS["rfs"](dense())), pairs()
    student, earlier = dataclasses.replace(learner, distil=0.5), random_variables(learner, task, seed=1)
    fresh = random_variables(student, task)
    started = student.inherit(fresh, earlier)
    np.testing.assert_array_equal(flat(started["teacher"]), flat(earlier["params"]))
    np.testing.assert_array_equal(flat(started["params"]), flat(fresh["params"]))
    np.testing.assert_array_equal(
        flat(learner.inherit(random_variables(learner, task), earlier)), flat(earlier)
    )


def test_mixup_with_a_whole_share_is_the_plain_loss_and_at_the_input_blends_images():
    learner, task = WholeClassification(METHODS["s2m2"](dense()), cosine=10.0), pairs()
    variables, batch, mixed = random_variables(learner, task), task.pooled(), jax.jit(learner.mixed_loss)
    plain = jax.jit(lambda task: learner.loss(variables, task, KEY)[0])
    for place in range(3):
        assert mixed(variables["params"], batch, place, 1.0) == pytest.approx(plain(task))
    blended = batch.with_inputs(0.7 * batch.inputs + 0.3 * np.roll(batch.inputs, 1, axis=0))
    own, others = (
        mixed(
            variables["params"], dataclasses.replace(blended, targets=np.roll(batch.targets, shift)), 0, 1.0
        )
        for shift in (0, 1)
    )
    assert mixed(variables["params"], batch, 0, 0.7) == pytest.approx(0.7 * own + 0.3 * others)


def test_every_term_of_the_objective_has_a_finite_gradient_and_turns_can_be_told():
    options = dict.fromkeys(("rotation", "mixup", "clustering", "hyperplane"), 1.0)
    learner, task = WholeClassification(METHODS["s2m2"](dense()), cosine=10.0, **options), pairs()
    variables = random_variables(learner, task)
    gradient = jax.jit(
        jax.grad(lambda params, task: learner.loss(variables | {"params": params}, task, KEY)[0])
    )
    assert np.isfinite(
        flat(gradient(variables["params"], task.with_inputs(*[0 * task.query.inputs] * 2)))
    ).all()

    # With a dot in one corner, the pixels themselves say how an image was turned.
    dotted = np.zeros((4, 2, 2, 1)) + np.eye(4)[0].reshape(2, 2, 1)
    task, body = pairs().with_inputs(dotted, dotted), METHODS["rfs"](Backbone.of())
    variables = random_variables(WholeClassification(body), task)
    variables["params"]["classifier"]["turns"] = 50 * np.stack(
        [np.rot90(dotted[0], k).ravel() for k in range(4)], 1
    )
    plain, turned = (
        WholeClassification(body, rotation=weight).loss(variables, task, KEY)[0] for weight in (0, 1)
    )
    assert turned == pytest.approx(plain)
    variables["params"]["classifier"]["turns"] *= 0
    assert WholeClassification(body, rotation=1).loss(variables, task, KEY)[0] == pytest.approx(
        plain + np.log(4)
    )


@pytest.mark.parametrize("penalty", [feature_spread, hyperplane_variation])
def test_the_unravelling_penalties_ignore_scale_and_vanish_for_collapsed_classes(penalty):
    task = pairs((5,))
    first, second = task.support.inputs, task.query.inputs
    assert penalty(task.with_inputs(9 * first, 9 * second)) == pytest.approx(penalty(task))
    assert penalty(task.with_inputs(first, first)) == 0 < 0.1 < penalty(task)


def test_cnaps_trains_its_modulation_and_leaves_the_backbone_and_its_statistics_alone():
    learner, task = METHODS["cnaps"](dense()), random_task()
    variables = random_variables(learner, task)
    gradient, report = jax.jit(
        jax.grad(lambda params: learner.loss(variables | {"params": params}, task, KEY), has_aux=True)
    )(variables["params"])
    assert {name for name, tree in gradient.items() if flat(tree).any()} == {"head", "meta"}
    assert not report.state


def test_a_sure_blend_of_flute_is_that_datasets_network_and_a_batch_trains_only_its_own_set():
    learner, task = WholeClassification(METHODS["flute"](dense()), sources=(4, 3)), random_task()
    batch = jax.tree.map(lambda leaf: leaf + 4 * (leaf.ndim == 1), pairs())
    batch = Task(
        *(
            dataclasses.replace(part, targets=part.targets.clip(max=6), ways=7)
            for part in (batch.support, batch.query)
        )
    )
    variables = random_variables(learner, batch)
    gradient = jax.jit(jax.grad(lambda params: learner.loss(variables | {"params": params}, batch, KEY)[0]))
    slopes = gradient(variables["params"])["meta"]["modulation"]
    assert [each.any() for each in slopes["sets"]] == [False, True]
    assert slopes["kernel"][-1, 0] > 0 > slopes["kernel"][-1, 1]

    params = variables["params"]
    blend = params["meta"]["modulation"]
    blend["kernel"] = jnp.zeros_like(blend["kernel"]).at[-1, 1].set(100)
    own = params | learner.learner.modulation.apply(blend["sets"][1], dense().own(params))
    expected = logits(Composed(dense(), heads.Cosine(10.0)), variables | {"params": own}, task)
    np.testing.assert_allclose(logits(learner.learner.for_testing(steps=0), variables, task), expected)


def test_nfts_under_the_zero_mask_is_frozen_and_otherwise_changes_only_what_its_mask_names():
    learner, task = METHODS["nfts"](dense(), test_steps=2).for_testing(), random_task()
    variables, adapt = random_variables(learner, task), jax.jit(learner.adapt)

    def changed(mask):
        adapted = adapt(variables | {"masks": np.array([mask], float)}, task.support, KEY)
        return [
            not np.array_equal(flat(adapted.params[name]), flat(variables["params"][name]))
            for name in ("early", "penult")
        ]

    assert changed([[0, 0], [0, 0]]) == [False, False]
    assert changed([[1, 0], [0, 0]]) == [True, False]
    assert changed([[0, 1], [0, 1]]) == [
        False,
        True,
    ]  # Only the second layer is square, and takes an adapter.
    frozen = logits(Composed(dense(), heads.Cosine(10.0), norm="running"), variables, task)
    np.testing.assert_allclose(logits(learner, variables | {"masks": np.zeros((3, 2, 2))}, task), frozen)


def test_evolution_never_loses_its_best_and_the_search_keeps_it():
    worth = np.random.default_rng(0).normal(size=12)
    best = [masks[0] @ worth for masks in evolve(lambda masks: masks @ worth, 12, 32, 15)]
    assert best == sorted(best)
    assert best[0] < best[-1] == pytest.approx(worth.clip(0).sum())

    learner = METHODS["nfts"](dense())
    chosen = learner.choose(
        random_variables(learner, random_task()),
        lambda tester, candidates, tasks: np.array(
            [each["masks"].ravel() @ [1, -1, -1, 1] for each in candidates]
        ),
    )
    assert chosen["masks"].shape == (3, 2, 2)
    assert chosen["masks"][0].ravel().tolist() == [1, 0, 0, 1]


def test_meta_niws_posterior_is_exact_for_a_quadratic_loss_and_the_prior_for_a_flat_one():
    grid = np.linspace(-10, 10, 100_001)
    density = softmax(stats.norm(0, 2**0.5).logpdf(grid) - 3 * (grid - 1.5) ** 2 / 2)
    mean, variance = task_posterior(2.0, 1.5, 3.0)
    assert (mean, variance) == pytest.approx((density @ grid, density @ (grid - mean) ** 2))
    assert task_posterior(2.0, 1.5, 0.0) == (0, 2)
    expected = stats.entropy(density, stats.norm.pdf(grid))
    assert divergence(np.array(mean), np.log(variance)) == pytest.approx(expected)


def test_the_langevin_chain_samples_a_gaussian():
    problem = Problem(np.zeros(4000), Hyper(KEY, {}), {}, lambda x, *_: (2 * jnp.square(x - 1).sum(), None))
    draws = inner.InnerLoop(200, Langevin(0.01)).run(problem).weights
    assert (draws.mean(), draws.var()) == pytest.approx((1, 0.25), abs=0.03)


def test_meta_niw_with_a_sharp_prior_is_a_protonet_with_the_papers_term_for_the_count():
    learner, task = METHODS["meta_niw"](dense(), variance=1e-24), random_task()
    variables, plain = random_variables(learner, task), METHODS["protonet"](dense())
    assert_close(
        logits(learner.for_testing(), variables, task),
        jax.nn.log_softmax(logits(plain, variables, task)),
        1e-6,
    )
    size = len(variables["params"]["prior"]["log_variance"])
    count = size * (1 + np.exp(variables["params"]["prior"]["log_count"]))
    term = (size * np.log(count / 2) - digamma((count + 1 - np.arange(1, size + 1)) / 2).sum()) / 2
    found, expected = (jax.jit(each.loss)(variables, task, KEY)[0] for each in (learner, plain))
    assert found == pytest.approx(expected + term / 6)


def test_mirroring_adds_each_support_images_mirror_image():
    learner, task = METHODS["dsn"](dense()), random_task(shots=1)
    variables, mirrored = (
        random_variables(learner, task),
        task.support.with_inputs(np.flip(task.support.inputs, 2)),
    )
    expected = logits(learner, variables, Task(Task(task.support, mirrored).pooled(), task.query))
    np.testing.assert_allclose(logits(dataclasses.replace(learner, mirror=True), variables, task), expected)
