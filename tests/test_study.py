"""The runner of many trials, and CKA."""

import jax
import numpy as np
import pytest
from scipy.stats import ortho_group

from fewshot_jax import methods
from fewshot_jax.analysis.cka import WithSimilarity, linear_cka
from fewshot_jax.config import signature
from fewshot_jax.data import load_dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.evaluation import evaluate
from fewshot_jax.heads import prototypes
from fewshot_jax.model import Model
from fewshot_jax.study import Cell, Store, Trial, estimate_seconds, run_trials
from tests.experiments.test_configs import TINY, config, contents
from tests.toys import KEY, dense, logits, random_task, random_variables


def test_a_study_stops_resumes_and_repeats_nothing(tmp_path, log):
    cell = Cell("omniglot", "test", 5, 1, "prototype", 0, queries=2, tasks=4)
    unprepared = cell._replace(dataset="cub")
    trial = Trial("small", config("protonet.py", *TINY, "model.backbone=mlp"), (unprepared, cell))
    assert estimate_seconds(Store(tmp_path), [trial]) > 0
    run_trials(Store(tmp_path), [trial], deadline=0)
    assert not contents(tmp_path)

    run_trials(Store(tmp_path), [trial])
    store = Store(tmp_path)
    assert store.missing(trial) == [unprepared]
    assert "fewshot prepare --dataset=cub" in log()
    model, episodes = (
        Model.load(store.workdir(trial).path),
        Episodes(load_dataset("omniglot"), "test", Fixed(5, 1, 2)),
    )
    expected = evaluate(model.learner, model.variables, episodes, tasks=4)["accuracy"]
    np.testing.assert_allclose(store.estimate([trial], cell).per_task, 100 * expected.per_task, atol=1e-3)

    finished, before = Trial(trial.name, trial.config, (cell,)), contents(tmp_path)
    assert estimate_seconds(store, [finished]) == 0
    run_trials(store, [finished])
    assert contents(tmp_path) == before


def test_cka_equals_its_form_on_features_and_ignores_rotation_scale_and_shift(float64):
    random = np.random.default_rng(0)
    first, second = random.normal(size=(20, 6)), random.normal(size=(20, 3))
    x, y = first - first.mean(0), second - second.mean(0)
    expected = np.linalg.norm(y.T @ x) ** 2 / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y))
    assert linear_cka(first, second) == pytest.approx(expected)
    assert linear_cka(first, 3 * first @ ortho_group.rvs(6, random_state=0) + 5) == pytest.approx(1)


def test_only_what_adapts_loses_similarity():
    learner, task = methods.boil4(dense(), rate=3.0), random_task(queries=5)
    variables = random_variables(learner, task)
    found = jax.jit(WithSimilarity(learner).solve)(variables, task, KEY)
    before, after = (logits(learner.for_testing(steps=steps), variables, task) for steps in (0, 1))
    assert found["early"] == pytest.approx(1)
    assert found["penult"] < 0.99
    assert found["head"] == pytest.approx(float(linear_cka(before, after)), rel=1e-4)


@pytest.mark.slow
def test_scores_of_code_that_has_changed_are_set_aside_and_measured_again(tmp_path, monkeypatch):
    cell = Cell("omniglot", "test", 5, 1, "prototype", 0, queries=2, tasks=4)
    trial = Trial("small", config("protonet.py", *TINY[1:], "model.backbone=mlp"), (cell,))
    run_trials(Store(tmp_path), [trial])
    before = Store(tmp_path).estimate([trial], cell, "loss").mean

    def edit(distances):
        monkeypatch.setattr(prototypes, "distances", distances)
        signature._measure.cache_clear()
        jax.clear_caches()

    edit(
        lambda points, centres, squared: (
            points[:, None] ** 2 - 2 * points[:, None] * centres + centres**2
        ).sum(-1)
    )
    assert not Store(tmp_path).missing(trial)
    edit(lambda points, centres, squared: abs(points[:, None] - centres).sum(-1))
    assert Store(tmp_path).estimate([trial], cell) is None
    run_trials(store := Store(tmp_path), [trial])
    assert store.estimate([trial], cell, "loss").mean != before
    assert Model.load(next(tmp_path.glob("outdated-small-*/seed0"))).step == 2
    edit(None)
