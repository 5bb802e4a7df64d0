import json

import numpy as np
import pytest

from experiments.config_file import load_config
from experiments.leaderboard.design import suited_methods
from fewshot_jax.config.base import check_ranges
from fewshot_jax.config.build import build_learner
from fewshot_jax.config.idle import idle_choices
from fewshot_jax.config.plan import Plan
from fewshot_jax.errors import UserError
from fewshot_jax.experiment import Experiment
from fewshot_jax.inner import first_order
from fewshot_jax.methods import METHODS, bayesian, metric, transfer
from fewshot_jax.model import Model
from fewshot_jax.sweep import Grid, sweep
from tests.data.samples import class_files, labels, write
from tests.networks import tiny_dinov2
from tests.toys import flat

CLASSIFIERS = suited_methods()
PRESETS = ("paper", "paper_5shot")
TINY = ("model.filters=4", "train.steps=2", "eval.tasks=4", "eval.validation_tasks=4", "task.queries=2")


def config(name="protonet.py", *overrides):
    return load_config(f"configs/{name}", [f"--config.{override}" for override in overrides])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("name", "steps", "test_steps", "rate", "is_first_order"),
    [
        ("maml", 5, 10, 0.01, True),
        ("anil", 5, 10, 0.01, False),
        ("unicorn_maml", 5, 10, 0.01, True),
        *((name, 1, 1, 0.5, False) for name in ("boil", "boil4", "npmaml", "npmaml4")),
        ("protonet", 0, 0, 0, False),
    ],
)
def test_presets_are_the_papers_protocol(preset, name, steps, test_steps, rate, is_first_order):
    paper = config(f"{name}.py:{preset}")
    learner, shots = build_learner(paper), 5 if preset == "paper_5shot" else 1
    assert (learner.steps, learner.for_testing().steps, learner.inner.update.rate) == (
        steps,
        test_steps,
        rate,
    )
    assert (learner.inner.meta_gradient is first_order) == is_first_order
    assert (paper.data.name, paper.task.ways, paper.task.shots, paper.task.queries) == (
        "mini_imagenet",
        5,
        shots,
        15,
    )
    assert (paper.train.steps, paper.train.tasks_per_batch, paper.train.learning_rate) == (
        30_000,
        4 if shots == 1 else 2,
        1e-3,
    )
    assert learner.transductive
    assert not build_learner(config(f"{name}.py")).transductive


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["npmal.py"], "no config file configs/npmal.py.*npmaml"),
        (["npmaml.py:papr"], "Unknown preset 'papr'"),
        (["npmaml.py", "method.name=magic"], "Unknown method 'magic'"),
        (["npmaml.py", "method.name=npmaml4"], "start from --config=configs/npmaml4.py"),
        (["npmaml.py", "method.pairs=all"], "choose from mean, sum"),
        (["npmaml.py", "method.adapts=penult,head"], "'head' matches no parameter"),
        (["npmaml.py", "model.norm=layer"], "Unknown normalisation"),
        (["npmaml.py", "task.way=3"], "Unknown config key 'task.way': did you mean task.ways"),
        (["npmaml.py", "task.ways=five"], "task.ways"),
        (["npmaml.py", "train.steps=0"], "train.steps is 0"),
        (["npmaml.py", "data.name=omniglott"], "did you mean omniglot"),
        (["npmaml.py", "data.image_size=8"], "at least 16"),
        (["npmaml.py:paper"], "fewshot prepare --dataset=mini_imagenet"),
        (["npmaml.py", "task.ways=700"], "need 700 classes, but the val split of omniglot offers 688"),
        (["npmaml.py", "task.ways=2001"], "past the limits of 2,000 and 20,000"),
        (["npmaml.py", "task.queries=4000"], "20,005 examples is past the limits"),
        (["npmaml.py", "data.name=~nobody-at-all/birds"], "is not a benchmark"),
        (["rfs.py", "pretrain.steps=0"], "needs a teacher"),
        (["simple_shot.py", "train.objective=episodes"], "Only whole classification"),
        (["cnaps.py", "train.objective=classes"], "keeps its backbone fixed"),
        (["meta_qda.py", "pretrain.steps=0"], "would keep a random backbone"),
        (["meta_qda.py:sinusoid", "pretrain.steps=5"], "head needs classes"),
        (["rfs.py:cifar"], "Unknown preset"),
        (["protonet.py", "classes.rotation=1"], "classes.rotation cannot act"),
        (["relation_net.py", "method.hidden=0"], "hidden is 0, but must be above 0"),
        (["cnp.py", "data.name=omniglot"], "needs real values"),
        (["boil.py", "model.norm=running"], "wreck the features under running statistics"),
        (["npmaml.py", "task.shots=16"], "has 20 images, but episodes need 21"),
    ],
)
def test_bad_input_is_refused_in_one_line(arguments, message):
    with pytest.raises(UserError, match=message) as raised:
        Experiment(config(*arguments))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "preset"),
    [(name, "") for name in METHODS]
    + [(name, preset) for name in CLASSIFIERS for preset in PRESETS]
    + [(name, "cifar") for name in ("protonet", "simple_shot", "meta_baseline")],
)
def test_every_config_builds_its_method(name, preset):
    settings = config(f"{name}.py:{preset}")
    check_ranges(settings)
    Plan.of(settings).training.optimizer.build()
    assert not idle_choices(settings)
    assert settings.method.name == name
    inductive_family = name in metric.METHODS | transfer.METHODS | bayesian.METHODS
    if name in CLASSIFIERS:
        assert build_learner(settings).transductive == (preset in PRESETS and not inductive_family)


@pytest.mark.parametrize("decay", [0.0, 0.3])
@pytest.mark.parametrize("name", ["adam", "sgd", "momentum"])
def test_optimisers_match_pytorchs(name, decay):
    torch = pytest.importorskip("torch")
    keys = (f"optimizer={name}", f"weight_decay={decay}", "learning_rate=0.1", "halve_every=0")
    optimizer = Plan.of(config("protonet.py", *(f"train.{key}" for key in keys))).training.optimizer.build()
    ours = np.float32([1, -2, 3])
    state, theirs = optimizer.init(ours), torch.tensor(ours)
    kind, options = (
        (torch.optim.AdamW, {}) if name == "adam" else (torch.optim.SGD, {"momentum": 0.9 * (name != "sgd")})
    )
    reference = kind([theirs], lr=0.1, weight_decay=decay, **options)
    for _ in range(4):
        update, state = optimizer.update(np.sin(ours), state, ours)
        ours, theirs.grad = ours + update, theirs.sin()
        reference.step()
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize(("steps", "warns"), [(10, False), (12, True)])
def test_a_run_that_outlasts_its_schedule_is_warned_of(steps, warns, log):
    Experiment(config("protonet.py", f"train.steps={steps}", "train.halve_every=1"))._warn()
    assert ("nearly zero" in log()) == warns


def test_a_workdir_continues_its_own_run_and_refuses_any_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Experiment(config("protonet.py", *TINY)).run()
    [result] = Experiment(config("protonet.py", *TINY, "train.steps=3")).run()
    [workdir] = (tmp_path / "runs").iterdir()
    assert result["train_steps"] == 3
    before = contents(workdir)
    for other, message in [
        (config("protonet.py", *TINY, "task.shots=2"), r"another config \(task.shots is 1 there and 2 here"),
        (config("protonet.py", *TINY, "train.seeds=2"), "another train.seeds"),
        (config("boil.py", *TINY), "method.name is 'protonet' there"),
        (config("protonet.py", *TINY), "already trained for 3 steps"),
    ]:
        with pytest.raises(UserError, match=message):
            Experiment(other).run(workdir)
    assert contents(workdir) == before

    (workdir / "config.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="newer fewshot-jax"):
        Model.load(workdir)
    (workdir / "config.json").write_text('{"someone": "else"}')
    with pytest.raises(UserError, match="not a training run's workdir"):
        Experiment(config("protonet.py", *TINY)).run(workdir)


def test_missing_weights_are_named_before_a_run_begins(tmp_path):
    (tiny_dinov2(tmp_path) / "model.safetensors").unlink()
    with pytest.raises(UserError, match="has no model"):
        Experiment(config("protonet.py", f"model.backbone={tmp_path}"))


def test_a_run_goes_on_with_the_preprocessing_that_it_recorded(tmp_path):
    settings = (*TINY[1:], f"model.backbone={tiny_dinov2(tmp_path / 'network')}")
    Experiment(config("protonet.py", *settings)).train(run := tmp_path / "run")
    record = json.loads((run / "config.json").read_text())
    assert record["preprocessing"]["crop"] is None
    record["preprocessing"]["crop"] = 0.875
    (run / "config.json").write_text(json.dumps(record))
    (longer := Experiment(config("protonet.py", *settings, "train.steps=3"))).train(run)
    assert Model.load(run).preprocessing.crop == longer.format.encoding.crop == 0.875


def test_seeds_train_on_two_folders_without_test_classes_and_are_tested_on_a_third(tmp_path):
    def folder(name, splits, side):
        files = [class_files(labels(3, f"{name}-{split}"), 4, f"{split}/", side) for split in splits]
        return write(tmp_path / name, {path: content for part in files for path, content in part.items()})

    names = f"{folder('a', ['train', 'val'], 16)},{folder('b', ['train', 'val'], 16)}"
    variable = ("task.variable=True", "task.min_ways=2", "task.max_ways=3", "task.max_support=4")
    settings = config(
        "protonet.py", *TINY[:-1], *variable, f"data.name={names}", "data.image_size=16", "train.seeds=2"
    )
    assert Experiment(settings).run(tmp_path / "run") == []

    with pytest.raises(UserError, match="seed0 belongs to another config"):
        Experiment(config("protonet.py", *TINY, "seed=2", "train.seeds=2")).run(tmp_path / "run")
    settings.data.test, settings.train.seeds = str(folder("d", ["test"], 20)), 1
    [result] = Experiment(settings).run(tmp_path / "held-out")
    assert (result["dataset"], result["trained_on"], result["ways"]) == ("d", "a,b", "variable")

    models = [Model.load(tmp_path / "run" / seed) for seed in ("seed0", "seed1")]
    assert not np.allclose(flat(models[0].variables), flat(models[1].variables))
    held_out = Grid([str(folder("c", ["test"], 32))], ways=[2], queries=2, image_size="native")
    rows = list(sweep(models, held_out))
    assert [(row["dataset"], row["image_size"], row["seed"]) for row in rows] == [("c", 32, 0), ("c", 32, 1)]
    assert [row["episode_seed"] for row in rows] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_default_configs_learn_omniglot(name, tmp_path, optimised):
    [result] = Experiment(config(f"{name}.py")).run(tmp_path)
    assert result["accuracy"] >= {"npmaml": 93, "es_maml": 30}.get(name, 85)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dkt", "pacoh", "cnp", "np", "anp"])
def test_uncertain_regressors_beat_any_fixed_curve_and_cover_the_truth(name, tmp_path, optimised):
    [result] = Experiment(config(f"{name}.py:sinusoid")).run(tmp_path)
    assert result["mse"] < 1.6  # The best curve that ignores the support set has an error of 3.
    assert result["coverage"] > 85


@pytest.mark.slow
def test_sinusoids_reach_the_published_error_and_meta_sgd_beats_maml(tmp_path, optimised):
    maml, meta_sgd = (
        Experiment(config(f"{name}.py:sinusoid", "data.name=sinusoid_frequencies")).run(tmp_path / name)[0]
        for name in ("maml", "meta_sgd")
    )
    assert meta_sgd["mse"] + meta_sgd["ci95"] < maml["mse"] - maml["ci95"]
    assert maml["mse"] < 1.13


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_presets_stay_finite(name, preset, optimised):
    trainer = Experiment(config(f"{name}.py:{preset}", "data.name=omniglot", "task.queries=5")).trainer
    *_, (state, _) = trainer.advance(trainer.stack([trainer.init(0)]), [0], 0, 10)
    assert np.isfinite(flat(state)).all()
