"""Keys that cannot act, and defaults that follow other keys."""

import copy
import json

import jax
import numpy as np
import pytest

from fewshot_jax.config import base_config
from fewshot_jax.config.fitting import fitted
from fewshot_jax.config.idle import idle_choices
from fewshot_jax.config.plan import Plan
from fewshot_jax.experiment import Experiment
from tests.data.samples import refused
from tests.experiments.test_configs import TINY, config
from tests.networks import tiny_dinov2

QUICK = (*TINY, "model.backbone=mlp")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return f"model.backbone={tiny_dinov2(tmp_path_factory.mktemp('network'))}"


@pytest.mark.parametrize(
    "arguments",
    [
        "protonet.py task.variable=True task.ways=5",
        "protonet.py task.max_ways=9",
        "protonet.py train.decay_steps=9",
        "protonet.py train.decay=cosine train.halve_every=9",
        "protonet.py model.blocks=2",
        "protonet.py model.backbone=resnet12 model.pools=2",
        "protonet.py model.backbone=resnet12 model.dtype=bfloat16",
        "protonet.py model.backbone=mlp model.conv=plain",
        "protonet.py model.backbone=mlp model.norm=batch",
        "protonet.py NETWORK model.norm=bogus",
        "protonet.py NETWORK model.filters=8",
        "protonet.py pretrain.learning_rate=0.1",
        "protonet.py classes.centred=False",
        "protonet.py pretrain.steps=5 classes.mixup=1",
        "meta_qda.py pretrain.workdir=runs/first train.backbone_rate=0.1",
        "npmaml.py method.inner_loss=cross_entropy method.pairs=sum",
        "maml.py:sinusoid task.ways=3",
        "protonet.py task.variable=True task.label_noise=0.5",
        "cnp.py model.filters=8",
    ],
)
def test_the_last_key_cannot_act_and_is_refused(arguments, network):
    arguments = arguments.replace("NETWORK", network).split()
    assert not idle_choices(config(*arguments[:-1]))
    with refused(f"^{arguments[-1].split('=')[0]} cannot act"):
        Experiment(config(*arguments))


def test_a_key_that_says_what_would_happen_anyway_is_accepted(network):
    assert not idle_choices(config("protonet.py", "model.conv=tuned", "train.batching=loop", "task.ways=5"))
    assert not idle_choices(config("npmaml.py:paper", network, "method.adapts=penult"))


def test_python_and_config_files_are_checked_too():
    settings = base_config("protonet")
    settings.update(settings.to_dict())
    assert not idle_choices(copy.deepcopy(settings))
    settings.task.min_ways = 3
    assert idle_choices(copy.deepcopy(settings)) == ["task.min_ways"]
    assert idle_choices(base_config("protonet", default={"train.decay_steps": 9})) == ["train.decay_steps"]


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        (config("protonet.py", "train.steps=10000"), 5000),
        (base_config("protonet", default={"train.steps": 10_000}), 5000),
        (config("protonet.py", "train.steps=10000", "train.halve_every=1000"), 1000),
        (config("protonet.py:cifar", "train.steps=600"), 600),
        (config("protonet.py:paper", "train.steps=600"), 0),
    ],
)
def test_a_new_runs_schedule_fits_its_length(settings, steps):
    assert Plan.of(fitted(settings)).training.optimizer.rate.steps == steps


def test_a_continued_run_keeps_its_schedule_and_another_schedule_is_another_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Experiment(config("protonet.py", *QUICK)).train()
    [workdir] = (tmp_path / "runs").iterdir()
    for steps in (4, 6):
        (longer := Experiment(config("protonet.py", *QUICK, f"train.steps={steps}"))).train()
        assert longer.plan.training.optimizer.rate.steps == 1
    assert json.loads((workdir / "config.json").read_text())["config"]["train"]["halve_every"] == 1
    assert list((tmp_path / "runs").iterdir()) == [workdir]
    with refused("train.halve_every is 1 there and 1000 here"):
        Experiment(config("protonet.py", *QUICK, "train.steps=6", "train.halve_every=1000")).train(workdir)


@pytest.mark.parametrize(
    ("given", "rates"), [((), (1e-5, 3e-3)), (("train.learning_rate=1e-4",), (1e-4, 1e-4))]
)
def test_a_pretrained_backbone_trains_gently_unless_a_rate_is_given(given, rates, network):
    optimizer = Plan.of(fitted(config("anil.py", network, *given))).training.optimizer.build()
    params = dict.fromkeys(("early", "penult", "head"), np.ones(1, np.float32))
    moved = jax.tree.map(np.negative, optimizer.update(params, optimizer.init(params), params)[0])
    np.testing.assert_allclose([moved[name][0] for name in params], (0, *rates), rtol=1e-3)


def test_steps_on_a_pretrained_backbone_are_small_unless_a_rate_is_given(network):
    assert fitted(config("boil.py", network)).method.rate == 0.01
    assert fitted(config("boil.py", network, "method.rate=0.5")).method.rate == 0.5
    options = fitted(config("npmaml.py", network)).method
    assert (options.length, options.radius) == (10, 0.01)
    assert fitted(config("npmaml.py", network, "method.rate=0.5")).method.radius == 0
    assert fitted(config("anil.py", network)).method.rate == config("anil.py").method.rate
