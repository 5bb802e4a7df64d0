import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import NearestCentroid

from fewshot_jax import heads
from fewshot_jax.learners.calibrated import TRANSFORMER_PRIOR, Calibrated
from fewshot_jax.methods import Composed
from fewshot_jax.nets import Backbone
from fewshot_jax.targets.reliability import BINS, Reliability
from fewshot_jax.task import Examples, Task, score
from tests.toys import KEY, assert_close, logits, padded, random_task

NEAREST = Composed(Backbone.of(), heads.Prototypes())
NO_WEIGHTS = {"params": {"head": {}}, "statistics": {}}


def test_ece_and_nll_match_scikit_learn():
    random = np.random.default_rng(0)
    outputs, targets = 2 * random.normal(size=(330, 4)), random.integers(0, 4, 330)
    outputs[np.arange(330), targets] += 2
    examples = Examples(outputs, targets, np.arange(330) < 300, ways=4)
    metrics = score(outputs, examples) | examples.target.statistics(outputs, examples)
    probabilities, targets = softmax(outputs[:300], axis=1), targets[:300]
    confidence = probabilities.max(axis=1)
    accuracy, mean = calibration_curve(
        probabilities.argmax(axis=1) == targets, confidence, n_bins=BINS, strategy="uniform"
    )
    counts = np.histogram(confidence, BINS, (0, 1))[0]
    expected = np.average(np.abs(accuracy - mean), weights=counts[counts > 0])
    assert Reliability.pooled(np.asarray(metrics["bins"])[None]).ece == pytest.approx(expected, rel=1e-4)
    assert metrics["loss"] == pytest.approx(log_loss(targets, probabilities), rel=1e-5)


def test_held_out_labels_are_scikit_learns_leave_one_out():
    support = random_task(shots=6, shape=(3,)).support
    _, held_out = jax.jit(Calibrated(NEAREST).adapt_and_judge)(NO_WEIGHTS, support, KEY)
    expected = cross_val_predict(
        NearestCentroid(), np.asarray(support.inputs), support.targets, cv=LeaveOneOut()
    )
    assert held_out.logits.argmax(axis=1).tolist() == expected.tolist() != support.targets.tolist()


@pytest.mark.parametrize("too_sharp", [0.2, 5])
def test_held_out_examples_recover_the_true_temperature_in_folds(too_sharp):
    learner = Calibrated(NEAREST, budget=7 * 2000)
    targets = np.arange(1000) % 3
    points = 2 * np.eye(3, 2)[targets] + np.random.default_rng(0).normal(size=(1000, 2))
    # Bayes' logits are minus half the squared distances.
    support = Examples(points * np.sqrt(too_sharp / 2), targets, ways=3)
    assert learner.folds(support) == 7
    scale = jax.jit(learner.adapt)(NO_WEIGHTS, support, KEY).scale
    assert 0.85 < scale * too_sharp < 1.4


def test_the_law_undoes_any_scale_of_the_logits_and_ignores_padding():
    task = random_task(shots=3, shape=(5,))
    wide = Task(padded(task.support, 3, ways=5), task.query)
    flat, sharp = (
        Calibrated(dataclasses.replace(NEAREST, head=heads.Cosine(s)), TRANSFORMER_PRIOR) for s in (1, 40)
    )
    assert_close(logits(sharp, NO_WEIGHTS, wide)[:, :3], logits(flat, NO_WEIGHTS, task), 1e-3)


@pytest.mark.parametrize(("apart", "accuracy"), [(0, 0.5), (1, 0.69), (8, 1)])
def test_confidence_follows_accuracy_down_to_chance(apart, accuracy):
    """Two unit Gaussians. Bayes' accuracy is the normal distribution function at half their distance."""
    random, targets = np.random.default_rng(0), np.arange(60) % 2
    points = random.normal(size=(40, 60, 2)) + np.array([0, 20]) + np.outer(targets, [apart, 0])

    def confidence(points):
        learner, support = Calibrated(NEAREST, TRANSFORMER_PRIOR), Examples(points[:40], targets[:40], ways=2)
        return jax.nn.softmax(learner.predict(learner.adapt(NO_WEIGHTS, support, KEY), points[40:])).max(
            axis=1
        )

    assert jax.jit(jax.vmap(confidence))(points).mean() == pytest.approx(accuracy, abs=0.08)
