"""Heads that compare queries with the support set, against scikit-learn, SciPy and closed forms."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from fewshot_jax import heads, methods
from fewshot_jax.heads.transport import transport_cost
from fewshot_jax.nets import Backbone
from fewshot_jax.task import Examples, Task
from tests.heads.samples import answers, clusters, fitted, random_params
from tests.toys import KEY

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture
def support():
    return clusters([2, 4, 3])


@pytest.fixture
def queries():
    return clusters([3] * 3, seed=1).inputs


def test_matching_averages_attention_and_at_one_shot_is_a_cosine_protonet(support, queries):
    attention = softmax(3 * cosine_similarity(queries, support.inputs), axis=1)
    expected = normalize(attention @ np.eye(3)[support.targets] / [2, 4, 3], "l1")
    np.testing.assert_allclose(np.exp(answers(heads.Matching(3), support, queries)), expected)
    lone = clusters([1] * 3)
    np.testing.assert_allclose(
        *(answers(head, lone, queries) for head in (heads.Matching(3), heads.Cosine(3)))
    )


def test_ridge_matches_scikit_learn_on_classes_and_on_real_targets(support, queries):
    def peer(targets):
        return Ridge(2.0, fit_intercept=False).fit(support.inputs, targets).coef_.T

    np.testing.assert_allclose(fitted(heads.Ridge(2.0, 3.0), support), 3 * peer(np.eye(3)[support.targets]))
    real = Examples(support.inputs, queries[:, :2])
    np.testing.assert_allclose(fitted(heads.Ridge(2.0), real), peer(real.targets))


@pytest.mark.parametrize("c", [0.1, 5.0])
def test_the_svm_matches_scikit_learn(support, c):
    peer = LinearSVC(C=c, multi_class="crammer_singer", fit_intercept=False, tol=1e-10, random_state=0)
    expected = peer.fit(support.inputs, support.targets).coef_.T
    np.testing.assert_allclose(fitted(heads.SVM(c), support).solution, expected, atol=1e-5)


@pytest.mark.parametrize("scale", [0.05, 1, 5])
def test_the_svm_converges_in_single_precision_on_many_features_with_a_common_mean(scale):
    random, targets = np.random.default_rng(0), np.arange(200) % 10
    inputs = scale * np.float32(2 + random.normal(size=(200, 32)) + random.normal(size=(10, 32))[targets] / 3)
    with jax.enable_x64(False):
        found = np.float64(fitted(heads.SVM(0.1), Examples(inputs, targets, ways=10)).solution)
    peer = LinearSVC(C=0.1, multi_class="crammer_singer", fit_intercept=False, max_iter=10**5, random_state=0)

    def cost(kernel):
        scores, own = inputs @ kernel, np.eye(10)[targets]
        return np.square(kernel).sum() / 2 + 0.1 * ((scores + 1 - own).max(1) - (scores * own).sum(1)).sum()

    assert cost(found) < 1.02 * cost(peer.fit(inputs, targets).coef_.T)


def test_the_svms_gradient_matches_finite_differences(support, queries):
    @jax.jit
    def loss(features):
        return jnp.sin(queries @ fitted(heads.SVM(0.3), support.with_inputs(features)).solution).sum()

    slope = (loss(support.inputs + 1e-5 * queries) - loss(support.inputs - 1e-5 * queries)) / 2e-5
    assert np.vdot(jax.grad(loss)(support.inputs), queries) == pytest.approx(float(slope), rel=1e-4)


def test_subspaces_give_the_least_squares_residual_and_at_one_shot_are_a_protonet(support, queries):
    def residuals(label):
        own = support.inputs[support.targets == label]
        span, offsets = (own - own.mean(0)).T, (queries - own.mean(0)).T
        return np.square(span @ np.linalg.lstsq(span, offsets, rcond=1e-9)[0] - offsets).sum(axis=0)

    expected = log_softmax(-np.stack([residuals(label) for label in range(3)], axis=1), axis=1)
    np.testing.assert_allclose(answers(heads.Subspaces(), support, queries), expected, atol=1e-4)
    lone = clusters([1] * 3)
    np.testing.assert_allclose(
        *(answers(head, lone, queries) for head in (heads.Subspaces(), heads.Prototypes()))
    )


def test_the_subspaces_penalty_is_the_overlap_of_their_bases(support):
    owns = [support.inputs[support.targets == label] for label in range(3)]
    bases = [np.linalg.svd(own - own.mean(0))[2][: len(own) - 1] for own in owns]
    overlap = sum(np.square(a @ b.T).sum() for a in bases for b in bases if a is not b)
    found = heads.Subspaces(1.0).objective({}, Task(support, support), np.zeros((9, 3)), KEY)
    assert found == pytest.approx(np.log(3) + overlap, rel=1e-5)


def test_uniform_transport_is_an_assignment():
    costs, even = np.random.default_rng(0).random((5, 9, 9)), np.full(9, 1 / 9)
    found = jax.vmap(lambda each: transport_cost(each, even, even, 25))(costs)
    np.testing.assert_allclose(
        found, [each[linear_sum_assignment(each)].sum() / 9 for each in costs], atol=1e-7
    )


def test_transport_and_its_derivatives_match_a_linear_program():
    random = np.random.default_rng(0)
    costs, supply, demand = random.random((6, 4)), random.dirichlet([1] * 6), random.dirichlet([1] * 4)
    margins = np.concatenate([np.kron(np.eye(6), np.ones(4)), np.kron(np.ones(6), np.eye(4))])
    peer = linprog(costs.ravel(), A_eq=margins, b_eq=np.concatenate([supply, demand]))
    value, (flow, prices) = jax.value_and_grad(transport_cost, (0, 1))(costs, supply, demand, 25)
    assert value == pytest.approx(peer.fun, abs=1e-8)
    np.testing.assert_allclose(flow.ravel(), peer.x, atol=1e-7)
    np.testing.assert_allclose(np.diff(prices), np.diff(peer.eqlin.marginals[:6]), atol=1e-6)


def test_the_earth_movers_logits_in_float32_with_its_own_iterations():
    random = np.random.default_rng(0)
    maps, others = np.maximum(random.normal(-0.5, 1, (2, 4, 3, 3, 8)), 0)
    margins = np.concatenate([np.kron(np.eye(9), np.ones(9)), np.kron(np.ones(9), np.eye(9))])

    def logit(u, v):
        masses = [np.maximum(a @ b.mean(0), 0) + 1e-3 for a, b in ((u, v), (v, u))]
        similarity = cosine_similarity(*(nodes - nodes.mean(1, keepdims=True) for nodes in (u, v)))
        totals = np.concatenate([each / each.sum() for each in masses])
        return -12.5 * linprog(-similarity.ravel(), A_eq=margins, b_eq=totals).fun

    expected = [[logit(u, v) for v in maps.reshape(4, 9, 8)] for u in others.reshape(4, 9, 8)]
    with jax.enable_x64(False):
        found = jax.jit(heads.EarthMover().apply)(np.float32(maps), np.float32(others))
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_with_its_statistics_fixed_a_relation_ignores_the_other_classes_and_queries():
    maps = np.random.default_rng(0).normal(size=(7, 3, 3, 4))
    head, support = heads.Relation(), Examples(maps[:3], np.arange(3), ways=3)
    network, classes = fitted(head, support, random_params(head, support))
    apply = jax.jit(head.apply)
    scores = apply((network, classes), maps[3:])
    np.testing.assert_allclose(apply((network, classes[:1]), maps[3:5]), scores[:2, :1])
    assert scores.std() > 0.01

    queries = Examples(maps[3:], np.array([0, 1, 2, 0]), ways=3)
    expected = np.square(1 / (1 + np.exp(-scores)) - np.eye(3)[queries.targets]).mean()
    assert head.objective(None, Task(support, queries), scores, KEY) == pytest.approx(expected)


def test_feat_is_equivariant_and_without_attention_a_protonet_of_normalised_means(support, queries):
    head, new_label = heads.SetAdapted(temperature=2.0, size=4), np.array([2, 0, 1])
    params, relabelled = (
        random_params(head, support),
        dataclasses.replace(support, targets=new_label[support.targets]),
    )
    np.testing.assert_allclose(
        answers(head, relabelled, queries, params)[:, new_label], answers(head, support, queries, params)
    )

    bypassed = jax.tree.map(np.zeros_like, params)
    bypassed["LayerNorm_0"]["scale"] += 1
    means = NearestCentroid().fit(support.inputs, support.targets).centroids_
    means = (means - means.mean(1, keepdims=True)) / means.std(1, keepdims=True)
    expected = log_softmax(-cdist(queries, means, "sqeuclidean") / 2, axis=1)
    np.testing.assert_allclose(answers(head, support, queries, bypassed), expected, atol=1e-4)


@pytest.mark.parametrize(
    "head", [heads.InContext(size=8), heads.Generated(5), heads.Mahalanobis()], ids=lambda head: head.name
)
def test_the_order_of_the_support_set_is_irrelevant_but_its_labels_are_not(head, support, queries):
    params, order = random_params(head, support), np.random.default_rng(0).permutation(9)
    expected = answers(head, support, queries, params)
    np.testing.assert_allclose(
        answers(head, jax.tree.map(lambda leaf: leaf[order], support), queries, params), expected
    )
    assert not np.allclose(
        answers(head, dataclasses.replace(support, targets=support.targets[order]), queries, params),
        expected,
        atol=1e-3,
    )


@pytest.mark.parametrize("size", [6, 40])
def test_the_mahalanobis_head_matches_scipy_with_few_and_many_features(size):
    support, queries = clusters([1, 4, 3], size), clusters([3] * 3, size, seed=1).inputs

    def squares(label):
        own = support.inputs[support.targets == label]
        scatter = len(own) * np.cov(own.T) if len(own) > 1 else 0
        covariance = (scatter + np.cov(support.inputs.T)) / (len(own) + 1) + np.eye(size)
        return cdist(queries, [own.mean(0)], "mahalanobis", VI=np.linalg.inv(covariance))[:, 0] ** 2

    expected = log_softmax(-np.stack([squares(label) for label in range(3)], axis=1), axis=1)
    np.testing.assert_allclose(answers(heads.Mahalanobis(), support, queries), expected, atol=1e-8)


def solve(learner, support, queries, **state):
    variables = learner.init(KEY, Task(support, support)) | state
    tester = learner.for_testing()
    return jax.jit(lambda: tester.predict(tester.adapt(variables, support, KEY), queries))()


def test_simple_shot_centres_on_the_stored_mean(support, queries):
    centre = np.linspace(-1, 1, 6)
    means = NearestCentroid().fit(normalize(support.inputs - centre), support.targets).centroids_
    found = solve(methods.METHODS["simple_shot"](Backbone.of()), support, queries, centre=centre)
    np.testing.assert_allclose(found, -10 * cdist(normalize(queries - centre), means, "sqeuclidean"))


def test_rfs_is_scikit_learns_logistic_regression(queries):
    support = clusters([3] * 3)
    expected = (
        LogisticRegression(tol=1e-10)
        .fit(normalize(support.inputs), support.targets)
        .predict_proba(normalize(queries))
    )
    found = solve(methods.METHODS["rfs"](Backbone.of()), support, queries)
    np.testing.assert_allclose(softmax(found, axis=1), expected, atol=1e-3)


def test_the_baseline_trains_its_head_by_momentum_from_zero(support, queries):
    inputs, weights, velocity = np.c_[support.inputs, np.ones(9)], np.zeros((7, 3)), 0
    for _ in range(100):
        velocity = (
            0.9 * velocity + inputs.T @ (softmax(inputs @ weights, axis=1) - np.eye(3)[support.targets]) / 9
        )
        weights = weights - 0.01 * velocity
    found = solve(methods.METHODS["baseline"](Backbone.of()), support, queries)
    np.testing.assert_allclose(found, np.c_[queries, np.ones(9)] @ weights)


def test_baseline_plus_plus_ignores_the_features_length_and_meta_baseline_starts_as_nil(support, queries):
    learner = methods.METHODS["baseline_plus_plus"](Backbone.of())
    found = solve(learner, support, queries)
    np.testing.assert_allclose(solve(learner, support.with_inputs(7 * support.inputs), queries / 3), found)

    nil = 10 * cosine_similarity(queries, NearestCentroid().fit(support.inputs, support.targets).centroids_)
    np.testing.assert_allclose(solve(methods.METHODS["meta_baseline"](Backbone.of()), support, queries), nil)
    assert not np.allclose(found, nil, atol=0.01)
