"""What earlier versions wrote still opens. These archives are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.sweep import Grid, sweep
from tests.experiments.test_configs import config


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


def test_the_shipped_model_opens_by_name_and_has_the_steps_that_its_name_says():
    model = Model.load("npmaml-mini-imagenet-2000-steps")
    assert (model.step, model.learner.transductive) == (2000, False)
    assert model.config.method.to_dict() == config("npmaml.py:best").method.to_dict()
