"""A user's own head, learner and data, in a project that has its own `configs` and `experiments`."""

import json

import numpy as np
import pytest

import fewshot_jax
from fewshot_jax import FewShotClassifier, Model
from fewshot_jax.config.files import read_config
from fewshot_jax.sweep import Grid, sweep
from tests.data.samples import refused, write
from tests.experiments.test_commands import fewshot, read_csv

pytestmark = pytest.mark.xdist_group("own")

MINE = b"""
import dataclasses
import jax.numpy as jnp
from fewshot_jax import Head, Learner
from fewshot_jax.heads.prototypes import class_means

@dataclasses.dataclass(frozen=True)
class Manhattan(Head):
    scale: float = 1.0

    def fit(self, weights, support):
        return class_means(support)

    def apply(self, fitted, features):
        return -self.scale * jnp.abs(features[:, None] - fitted).sum(axis=-1)

class Spectral(Learner):
    def init(self, key, task):
        return {"params": {"gain": jnp.ones(())}}

    def adapt(self, variables, support, key):
        return variables["params"]["gain"], class_means(support.with_inputs(spectrum(support.inputs)))

    def predict(self, adapted, inputs, mask=None):
        return -adapted[0] * jnp.square(spectrum(inputs)[:, None] - adapted[1]).mean(axis=-1)

def spectrum(signals):
    return jnp.abs(jnp.fft.rfft(signals[..., 0]))
"""
QUICK = {"task.queries": 3, "eval.tasks": 30, "eval.validation_tasks": 4}


def beats(patients=9, seed=0):
    """Each patient has three rhythms of their own, at any phase."""
    random = np.random.default_rng(seed)
    groups, labels = np.divmod(np.arange(patients * 3 * 8) // 8, 3)
    cycles = np.array([2, 6, 14])[labels] * random.uniform(0.8, 1.2, patients)[groups]
    phases = 2 * np.pi * (cycles[:, None] * np.arange(64) / 64 + random.random((len(labels), 1)))
    signals = 500 + 40 * np.sin(phases) + random.normal(0, 8, phases.shape)
    return {
        "inputs": signals[..., None],
        "labels": np.array(["slow", "even", "fast"])[labels],
        "groups": groups,
    }


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("beats.npz", **beats())
    data = (
        b"import numpy, fewshot_jax\ndef make(): return fewshot_jax.from_features(**numpy.load('beats.npz'))"
    )
    return write(tmp_path, {"mine.py": MINE, "own_data.py": data})


def test_signals_in_memory_are_learned_per_patient_in_one_call(project):
    trained = fewshot_jax.train(
        "protonet", fewshot_jax.from_features(**beats()), ways=3, steps=20, settings=QUICK
    )
    assert (trained.result["accuracy"] > 90, trained.model.config.model.backbone) == (True, "conv1d")
    assert str(trained).startswith("protonet on arrays, 3-way 1-shot, seed 0: ")
    new = beats(1, seed=1)
    FewShotClassifier(trained.model).fit(new["inputs"][::4], new["labels"][::4]).save("saved")
    assert FewShotClassifier.load("saved").score(new["inputs"], new["labels"]) > 0.9


def test_a_direct_learner_on_its_own_data_runs_no_file_that_the_user_has_not_named(project):
    trained = fewshot_jax.train("mine.py:Spectral", "own_data.py:make", ways=3, steps=2, settings=QUICK)
    assert (trained.result["method"], trained.result["accuracy"] > 90) == ("mine.py:Spectral", True)
    with refused("method is code.*--trust"):
        Model.load(trained.workdir)
    with refused("dataset is code.*--trust"):
        list(sweep([Model.load(trained.workdir, trust="mine.py")], Grid()))
    [row] = sweep([Model.load(trained.workdir, trust=["mine.py", "own_data.py"])], Grid())
    assert row["accuracy"] == pytest.approx(trained.result["accuracy"], abs=0.01)

    new = beats(1, seed=1)
    FewShotClassifier(trained.workdir, trust="mine.py").fit(new["inputs"][::4], new["labels"][::4]).save(
        "saved"
    )
    with refused("method is code"):
        FewShotClassifier.load("saved")
    assert FewShotClassifier.load("saved", trust="mine.py").score(new["inputs"], new["labels"]) > 0.9


def test_a_heads_fields_are_its_config_keys(project):
    assert read_config("mine.py:Manhattan").method.to_dict() == {
        "name": f"{project}/mine.py:Manhattan",
        "scale": 1.0,
    }
    with refused("defines no Manhatan"):
        read_config("mine.py:Manhatan")
    with refused("lacks apply"):
        read_config("mine.py:Head")


@pytest.mark.slow
def test_an_own_head_is_ranked_evaluated_and_used_from_the_command_line(project):
    config = b"from fewshot_jax import base_config\ndef get_config(preset):\n"
    config += b"    return base_config('mine.py:Manhattan', preset, soft={'method.scale': 0.1})"
    write(project, {"configs/tuned.py": config})
    settings = [
        f"--config.{each}" for each in ("data.name=beats.npz", "task.ways=3", "eval.validation_tasks=2")
    ]
    methods = "--methods=protonet,mine.py:Manhattan,configs/tuned.py:soft"
    assert "3 of 3 methods are done" in fewshot(
        project, "leaderboard", methods, "--steps=4", "--tasks=10", *settings
    )
    ranked = {
        row["method"]: row for row in read_csv(project / "runs/leaderboard/4-steps/test/leaderboard.csv")
    }
    assert set(ranked) == {"protonet", "mine.py:Manhattan", "tuned.py:soft"}

    run = "--model=runs/leaderboard/4-steps/runs/mine.py-Manhattan/seed0"
    assert "--trust" in fewshot(project, "evaluate", run, status=1)
    fewshot(project, "evaluate", run, "--trust=mine.py", "--tasks=10", "--output=scores.csv")
    [row] = read_csv(project / "scores.csv")
    assert float(row["accuracy"]) == pytest.approx(float(ranked[row["method"]]["accuracy"]), abs=0.01)

    new = beats(1, seed=1)
    np.savez("examples.npz", inputs=new["inputs"][::4], labels=new["labels"][::4])
    np.savez("new.npz", inputs=new["inputs"])
    files = ("--support=examples.npz", "--inputs=new.npz", "--output=labels.csv")
    fewshot(project, "predict", run, "--method=mine.py:Manhattan", *files)
    rows = read_csv(project / "labels.csv")
    assert np.mean([row["label"] for row in rows] == new["labels"]) > 0.8
    assert (rows[4]["path"], rows[4]["example"], rows[5]["example"]) == ("new.npz[4]", "slow", "")


@pytest.mark.slow
def test_a_leaderboard_ranks_regressors_by_their_error(project):
    fewshot(
        project, "leaderboard", "--methods=maml,cnp", "--steps=4", "--tasks=20", "--config.data.name=sinusoid"
    )
    best, other = read_csv(project / "runs/leaderboard/4-steps/test/leaderboard.csv")
    assert float(other["behind"]) == pytest.approx(float(other["mse"]) - float(best["mse"]), abs=1e-4)
    assert float(other["behind"]) > 0
    assert (
        json.loads(next(project.rglob("runs/cnp/seed0/config.json")).read_text())["target"]["kind"]
        == "real values"
    )


def test_edited_code_gets_a_run_of_its_own_only_if_it_computes_something_else(project):
    def workdir(source):
        write(project, {"mine.py": source})
        return fewshot_jax.train("mine.py:Spectral", "beats.npz", ways=3, steps=1, settings=QUICK).workdir

    assert (
        workdir(MINE) == workdir(MINE + b"# A comment.") != workdir(MINE.replace(b"jnp.square", b"jnp.abs"))
    )


def test_resuming_runs_no_backbone_that_only_the_workdir_names(project):
    write(project, {"net.py": b"raise SystemExit('It ran.')"})
    record = (
        fewshot_jax.train("protonet", "beats.npz", ways=3, steps=1, workdir="run", settings=QUICK).workdir
        / "config.json"
    )
    record.write_text(record.read_text().replace('"conv1d"', '"net.py:make"'))
    with refused("model.backbone is 'net.py:make' there"):
        fewshot_jax.train("protonet", "beats.npz", ways=3, steps=2, workdir="run", settings=QUICK)


def test_a_name_is_no_option_and_a_head_must_be_frozen(project):
    write(project, {"named.py": MINE.replace(b"    scale:", b"    name: str = 'protonet'\n    scale:")})
    assert read_config("named.py:Manhattan").method.name.endswith("named.py:Manhattan")
    write(project, {"thawed.py": MINE.replace(b"(frozen=True)", b"")})
    with refused("frozen=True"):
        fewshot_jax.train("thawed.py:Manhattan")


def test_training_on_vectors_learns_to_ignore_the_noisy_features(project):
    random = np.random.default_rng(0)
    groups, labels = np.divmod(np.arange(30 * 3 * 10) // 10, 3)
    signal = labels + random.normal(0, 0.1, len(labels))
    data = fewshot_jax.from_features(
        np.column_stack([signal, random.normal(size=(len(labels), 12))]), labels, groups=groups
    )
    trained = fewshot_jax.train("protonet", data, ways=3, steps=300, settings=QUICK)
    untrained = fewshot_jax.train("protonet", data, ways=3, steps=1, workdir="short", settings=QUICK)
    assert trained.model.config.model.backbone == "residual_mlp"
    assert trained.result["accuracy"] > 85 > 60 > untrained.result["accuracy"]
