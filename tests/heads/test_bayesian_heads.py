"""Heads that give distributions, against scikit-learn, SciPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, WhiteKernel
from sklearn.preprocessing import normalize

from fewshot_jax import heads
from fewshot_jax.targets.mixture import Mixture
from fewshot_jax.task import Examples, Task, score
from tests.heads.samples import answers, clusters, fitted, random_params
from tests.toys import KEY, flat

pytestmark = pytest.mark.usefixtures("float64")


def points(count, seed=0):
    random = np.random.default_rng(seed)
    return Examples(random.normal(size=(count, 2)), random.normal(size=(count, 1)))


def predict(head, support, queries, params=None):
    return jax.jit(lambda: head.apply(fitted(head, support, params), queries))()


@pytest.mark.parametrize("learned", [False, True])
def test_qda_is_scipys_student_t_after_updating_the_prior_one_example_at_a_time(learned):
    head, support, queries = (
        heads.BayesianQDA(learned, balanced=False),
        clusters([1, 4, 8]),
        clusters([3] * 3, seed=1).inputs,
    )
    params = random_params(head, support)
    prior = params or {"centre": 0, "mean": np.zeros(6), "mixing": np.zeros((6, 6)), "logs": np.zeros(3)}
    weight, freedom, gain = np.exp(prior["logs"]) * [0.1, 1, 1]
    whitening = gain * (np.eye(6) + prior["mixing"] / 6**0.5)

    def log_density(label):
        mean, kappa, nu = prior["mean"] / 6**0.5, weight, freedom + 5
        scatter = np.linalg.inv(whitening @ whitening.T)
        for z in normalize(support.inputs - prior["centre"])[support.targets == label]:
            scatter = scatter + kappa / (kappa + 1) * np.outer(z - mean, z - mean)
            mean, kappa, nu = (kappa * mean + z) / (kappa + 1), kappa + 1, nu + 1
        student = stats.multivariate_t(mean, scatter * (kappa + 1) / (kappa * (nu - 5)), nu - 5)
        return student.logpdf(normalize(queries - prior["centre"]))

    expected = log_softmax(np.stack([log_density(label) for label in range(3)], axis=1), axis=1)
    np.testing.assert_allclose(answers(head, support, queries, params), expected, atol=1e-8)


def test_balanced_qda_counts_a_small_classs_examples_as_often_as_it_takes():
    support, queries = clusters([1, 2, 9]), clusters([3] * 3, seed=1).inputs
    scaled = jax.tree.map(lambda leaf: leaf[np.r_[0, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 6]], support)
    uneven = jax.tree.map(lambda leaf: leaf[np.r_[0, 1, 2, 3, 3, 4, 4, 5, 5, 6, 6, 0]], support)
    expected = answers(heads.BayesianQDA(balanced=False), scaled, queries)
    np.testing.assert_allclose(answers(heads.BayesianQDA(), uneven, queries), expected)


def test_the_gaussian_process_regresses_as_scikit_learn_does():
    head, task = heads.GaussianProcess(variance=2.0, noise=0.099), Task(points(5), points(4, seed=1))

    def peer(examples):
        return GaussianProcessRegressor(2 * RBF() + WhiteKernel(0.1), optimizer=None).fit(
            examples.inputs, examples.targets
        )

    found = predict(head, task.support, task.query.inputs)
    np.testing.assert_allclose(
        flat(found), flat(peer(task.support).predict(task.query.inputs, return_std=True))
    )
    loss = head.objective(head.start({}, task.support, KEY), task, found, KEY)
    assert loss == pytest.approx(-peer(task.pooled()).log_marginal_likelihood_value_ / 9)


def test_the_gaussian_process_classifies_as_scikit_learn_regresses_on_signs():
    support, queries = clusters([2, 4, 3]), clusters([3] * 3, seed=1).inputs
    peer = GaussianProcessRegressor(DotProduct(0), alpha=0.1, optimizer=None)
    with np.errstate(divide="ignore"):
        peer.fit(normalize(support.inputs), 2 * np.eye(3)[support.targets] - 1)
    expected = log_softmax(5 * peer.predict(normalize(queries)), axis=1)
    np.testing.assert_allclose(answers(heads.GaussianProcess(noise=0.099), support, queries), expected)


def test_a_mixtures_scores_and_interval_match_scipy():
    means, deviations = np.array([-1.0, 3.0]), np.array([0.5, 2.0])
    targets = np.linspace(-4, 9, 200)
    peer = stats.Mixture(
        [stats.Normal(mu=mean, sigma=sigma) for mean, sigma in zip(means, deviations, strict=True)]
    )
    mixture = Mixture(*(jnp.tile(each[:, None, None], (1, 200, 1)) for each in (means, deviations)))
    low, high = peer.icdf([0.025, 0.975])
    np.testing.assert_allclose(mixture.interval()[:, 0, 0], [low, high], atol=1e-6)
    expected = {
        "loss": -peer.logpdf(targets).mean(),
        "mse": np.square(targets - 1).mean(),
        "coverage": ((low < targets) & (targets < high)).mean(),
    }
    found = score(mixture, Examples(targets, targets[:, None]))
    assert {name: float(value) for name, value in found.items()} == pytest.approx(expected)
