"""What earlier versions wrote still opens. These archives are never written again."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from fewshot_jax import FewShotClassifier
from fewshot_jax.data.files import prepared
from fewshot_jax.data.images import reading as images
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.study import Cell, Store, Trial
from fewshot_jax.sweep import Grid, sweep
from tests.data_prep.test_prepare import MINI, assert_prepared
from tests.experiments.test_configs import config
from tests.networks import swatches


def test_a_workdir_of_format_1_scores_as_it_did_and_its_command_resumes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(Path(__file__).with_name("workdir-1.zip"), tmp_path)
    [workdir] = Path("runs").iterdir()
    [row] = sweep([Model.load(workdir)], Grid())
    assert row["accuracy"] == pytest.approx(
        json.loads((workdir / "result.json").read_text())["accuracy"], abs=0.5
    )

    settings = ("model.filters=2", "train.steps=3", "eval.tasks=20", "eval.validation_tasks=2")
    Experiment(config("anil.py", *settings)).run()
    assert list(Path("runs").iterdir()) == [workdir]
    assert [json.loads(line)["step"] for line in (workdir / "metrics.jsonl").read_text().splitlines()] == [
        2,
        3,
    ]


@pytest.mark.parametrize(("steps", "preset"), [(2000, "best"), (4500, "paper"), (29000, "paper")])
def test_a_shipped_model_opens_by_name_and_has_the_steps_that_its_name_says(steps, preset):
    model = Model.load(f"npmaml-mini-imagenet-{steps}-steps")
    assert (model.step, model.learner.transductive) == (steps, preset == "paper")
    assert model.config.method.to_dict() == config(f"npmaml.py:{preset}").method.to_dict()


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("files-1.zip"), tmp_path)
    return tmp_path


def test_a_saved_classifier_of_format_1_answers_as_it_did(stored):
    expected = json.loads((stored / "probabilities.json").read_text())
    found = FewShotClassifier.load(stored / "classifier.safetensors").predict_proba(
        swatches([1, 1, 1], 50)[0]
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_prepared_dataset_of_format_1_opens_from_its_cache_and_from_its_records(stored, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(stored / "tfds"))
    [cache] = (stored / "tfds/fewshot_cache/v1").iterdir()
    cache.rename(prepared.cache_dir("mini_imagenet"))  # Its name depends on where the data lies.
    with mock.patch.object(images, "_open", side_effect=AssertionError):
        assert_prepared(MINI)
    shutil.rmtree(stored / "tfds/fewshot_cache")
    assert_prepared(MINI)


def test_scores_of_format_1_are_read(stored):
    cell = Cell("omniglot", "test", 5, 1, "prototype", 0, queries=2, tasks=4)
    store, trial = Store(stored / "study"), Trial("small", config("protonet.py"), (cell,))
    assert store.estimate([trial], cell).per_task.tolist() == [25, 50, 75, 100]


def test_the_shipped_recipe_is_its_preset():
    shipped, preset = Model.load("meta-baseline-mini-imagenet").config, config("meta_baseline.py:mini")
    preset.pretrain.workdir = shipped.pretrain.workdir
    assert shipped.to_dict() == preset.to_dict()


@pytest.fixture
def more(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(Path(__file__).with_name("more-1.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "setting"), [("anp", "method.width=8"), ("pacoh", "method.width=3"), ("dkt", "model.filters=4")]
)
def test_a_regression_workdir_of_format_1_scores_as_it_did_and_resumes(more, name, setting):
    expected = json.loads((more / name / "result.json").read_text())
    [row] = sweep([Model.load(name)], Grid())
    assert [row[key] for key in ("mse", "nll", "coverage")] == pytest.approx(
        [expected[key] for key in ("mse", "nll", "coverage")], rel=1e-3
    )
    settings = (setting, "data.name=lines.npz", "train.steps=3", "eval.tasks=20", "eval.validation_tasks=2")
    [result] = Experiment(config(f"{name}.py:sinusoid", *settings)).run(name)
    assert (result["fingerprint"], result["train_steps"]) == (expected["fingerprint"], 3)


@pytest.mark.parametrize("method", ["svm", "logistic", "nil"])
def test_a_classifier_of_format_1_with_a_solver_or_a_modulated_run_answers_as_it_did(more, method):
    classifier, queries = FewShotClassifier.load(f"{method}.safetensors"), swatches([1, 1, 1], 50)[0]
    expected = json.loads((more / f"{method}.json").read_text())
    np.testing.assert_allclose(classifier.predict_proba(queries), expected, atol=1e-4)
    assert classifier.set_params(threshold=1.0).predict(queries[:1]).tolist() == [None]
