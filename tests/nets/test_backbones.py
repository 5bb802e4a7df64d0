import dataclasses
import json

import jax
import numpy as np
import optax
import pytest
from PIL import Image

from experiments.config_file import load_config
from experiments.leaderboard.design import suited_methods
from fewshot_jax import FewShotClassifier, workdir
from fewshot_jax.config import compose
from fewshot_jax.config.build import build_learner
from fewshot_jax.data import Preprocessing
from fewshot_jax.data.images.reading import preprocess
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.nets import hub, resnet12
from fewshot_jax.nets.ops.convolution import convolve
from tests.data.samples import refused
from tests.networks import swatches, tiny_dinov2
from tests.toys import KEY, assert_close, dense, flat, random_task, random_variables

SHORT = (
    "train.steps=2",
    "eval.tasks=2",
    "eval.validation_tasks=2",
    "task.queries=1",
    "train.tasks_per_batch=2",
)
OWN = """
import flax.linen as nn

def make():
    return nn.Sequential([lambda images: images.reshape(len(images), -1), nn.Dense(8), nn.tanh, nn.Dense(4)])
"""


def config(method, *overrides):
    return load_config(f"configs/{method}.py", [f"--config.{each}" for each in overrides])


@pytest.mark.parametrize(
    ("side", "channels", "size", "stride"), [(9, 16, 3, 1), (5, 3, 3, 1), (7, 4, 3, 2), (7, 4, 1, 2)]
)
def test_every_route_of_convolution_gives_xlas_answer(side, channels, size, stride):
    random = np.random.default_rng(0)
    maps, kernel = (
        np.float32(random.normal(size=s)) for s in ((2, side, side + 1, channels), (size, size, channels, 5))
    )
    margins, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(maps, kernel, (stride,) * 2, margins, dimension_numbers=layout)
    assert_close(jax.jit(convolve, static_argnums=2)(maps, kernel, stride), expected, 1e-5)


def test_resnet12_has_the_usual_size():
    params, _, features = jax.eval_shape(resnet12().init, KEY, np.zeros((2, 84, 84, 3), np.float32))
    widths = [(3, 64), (64, 160), (160, 320), (320, 640)]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == sum(
        (9 + 1) * a * b + 2 * 9 * b * b + 4 * 2 * b for a, b in widths
    )
    assert features.shape == (2, 640)


@pytest.mark.slow
def test_every_method_takes_a_pretrained_backbone_and_adapts_only_its_end(tmp_path):
    settings = f"model.backbone={tiny_dinov2(tmp_path)}"
    for name in suited_methods():
        learner = build_learner(config(name, settings))
        jax.eval_shape(learner.init, KEY, random_task(shape=(28, 28, 3)))
        assert not any(pattern.startswith(("early", "*")) for pattern in learner.adapts), name


def test_training_moves_only_the_last_block_and_the_workdir_stands_alone(tmp_path):
    network = tiny_dinov2(tmp_path / "network")
    start = Model.load(network).variables["params"]
    Experiment(config("npmaml", f"model.backbone={network}", *SHORT)).run(tmp_path / "run")
    network.rename(tmp_path / "gone")
    trained = Model.load(tmp_path / "run")
    np.testing.assert_array_equal(flat(trained.variables["params"]["early"]), flat(start["early"]))
    assert 0 < np.abs(flat(trained.variables["params"]["penult"]) - flat(start["penult"])).max() < 0.01
    assert FewShotClassifier(trained).fit(*swatches([1, 1, 1])).score(*swatches([3, 3, 3], 10)) == 1


def test_your_own_module_trains_and_is_run_again_only_when_you_name_it(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(OWN)
    name = f"{tmp_path / 'net.py'}:make"
    Experiment(config("npmaml4", f"model.backbone={name}", *SHORT)).run(tmp_path / "shipped" / "mine")
    monkeypatch.setattr(workdir, "SHIPPED", tmp_path / "shipped")
    with refused("backbone is code.*--trust="):
        Model.load("mine")
    assert optax.tree.size(Model.load("mine", backbone=name).variables["params"]["penult"]) == 8 * 4 + 4
    with refused("Unknown model 'mien'.*dinov2-small, mine"):
        Model.load("mien")


def test_a_thin_picture_is_cropped_without_being_enlarged_whole():
    strip = Image.new("RGB", (5_000_000, 1), "red")
    assert (preprocess(strip, Preprocessing(224, crop=0.875)) == (255, 0, 0)).all()


def test_bad_networks_are_refused(tmp_path):
    folder = tiny_dinov2(tmp_path)
    with refused("Unknown model 'runs/typo'"):
        Model.load("runs/typo")
    with refused("model.blocks is 3"):
        hub.pretrained(str(folder), blocks=3)
    with refused("Unknown model.backbone 'conv5'"):
        build_learner(config("boil", "model.backbone=conv5"))
    with refused("early is frozen"):
        build_learner(config("boil", f"model.backbone={folder}", "method.adapts=early"))
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-9])
    with refused("is damaged"):
        Model.load(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "swin"}))
    with refused("is a swin model: choose DINOv2"):
        Model.load(folder)


def test_a_description_survives_json(tmp_path):
    network = hub.describe(str(tiny_dinov2(tmp_path)))
    assert type(network).from_json(json.loads(json.dumps(network.to_json()))) == network
    assert dataclasses.astuple(network.preprocessing) == (28, 0.875, "bicubic")


def test_evolution_strategies_leave_frozen_weights_alone():
    backbone = dataclasses.replace(dense(), frozen=("early",))
    learner, task = compose("es_maml", backbone, "support", pairs=1), random_task()
    variables = random_variables(learner, task)
    gradient = jax.jit(jax.grad(lambda params: learner.loss(variables | {"params": params}, task, KEY)[0]))
    found = gradient(variables["params"])
    assert flat(found["penult"]).all()
    assert not flat(found["early"]).any()
