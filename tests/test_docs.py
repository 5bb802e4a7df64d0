"""The examples in the docs, run as they stand, and their links and commands."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks import tables
from data_prep.prepare import prepare
from experiments.config_file import load_config
from fewshot_jax import data, runtime, train
from fewshot_jax.classifier import choice, patches
from fewshot_jax.config.build import build_backbone
from fewshot_jax.data import load_dataset
from tests.data.samples import class_files, labels, write
from tests.data_prep.test_prepare import small
from tests.experiments.test_configs import config
from tests.networks import (
    sentences,
    sound_file,
    swatch,
    swatches,
    tiny_dinov2,
    tiny_encoder,
    tiny_whisper,
    tone,
)
from tests.toys import KEY, flat

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def example(page, index=0):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[index]


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(page, index=0, **names):
        exec(example(page, index), names := names | {"__name__": "example"})
        return names

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.slow
def test_the_new_method_is_short_and_learns(run, optimised):
    names = run("new-method.md", 2)
    assert len(example("new-method.md", 2).splitlines()) < 30
    assert names["accuracy"].mean > 0.65
    assert not np.allclose(flat(names["workdir"].variables()[0]["params"]["meta"]), 0.001)


@pytest.mark.slow
def test_the_unnamed_method_learns(run, optimised, monkeypatch):
    monkeypatch.setattr(runtime, "tune_process", lambda **_: None)  # This process is set up already.
    assert run("architecture.md")["accuracy"].mean > 0.8


def test_the_own_module_is_a_backbone(tmp_path):
    (tmp_path / "net.py").write_text(example("backbones.md"))
    backbone = build_backbone(config("protonet.py", f"model.backbone={tmp_path}/net.py:make"))
    assert backbone.init(KEY, np.zeros((2, 8, 8, 1), np.float32))[2].shape[::3] == (2, 64)


def test_benchmarks_and_own_data_open(run, tmp_path):
    recipe = small("fc100")
    prepare(recipe, write(tmp_path / "source", class_files(recipe.split_of, side=32)))
    assert run("data.md")["images"].shape == (2, 84, 84, 3)

    files = class_files(labels(15), 2)
    write(tmp_path / "birds", files)
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"birds/{f},{f[:7]}\n" for f in files))
    images = np.random.default_rng(0).integers(256, size=(30, 16, 16, 3), dtype=np.uint8)
    assert (
        len(run("own-data.md", images=images, labels=np.arange(30) // 2)["dataset"].class_names("test")) == 5
    )


def test_the_arrays_for_regression_open(run):
    inputs = np.random.default_rng(0).normal(size=(60, 2))
    run("train.md", 2, numpy=np, inputs=inputs, targets=inputs.sum(1), sensor_of_each_row=np.arange(60) // 3)
    assert sum(len(part.inputs) for part in load_dataset("sensors.npz").splits.values()) == 60


def test_the_classifier_fits_and_saves(run, tmp_path, monkeypatch):
    monkeypatch.setitem(choice.DEFAULTS, "images", tiny_dinov2(tmp_path / "net"))
    for number, (name, colour) in enumerate({"a": "red", "b": "red", "c": "blue", "new": "blue"}.items()):
        Image.fromarray(swatch(colour, number)).save(tmp_path / f"{name}.jpg")
    images, colours = swatches([5, 5, 5])
    assert run("predict.md", images=images, labels=colours)["classifier"].predict(["new.jpg"]) == ["dog"]


@pytest.mark.slow
def test_texts_and_clips_are_labelled(run, tmp_path, monkeypatch):
    monkeypatch.setitem(choice.DEFAULTS, "texts", tiny_encoder(tmp_path / "encoder"))
    monkeypatch.setitem(choice.DEFAULTS, "clips", tiny_whisper(tmp_path / "whisper"))
    monkeypatch.setattr(data, "intents", lambda: sentences(["ash", "bay"], 10))  # The real ones take minutes.
    assert run("text.md")["classifier"].predict(["bay0 bay1 bay2 bay3 bay0 bay1"]) == ["bay"]
    write(
        tmp_path,
        {
            f"{name}.wav": sound_file(tone(6 * (name[0] == "r"), len(name)))
            for name in ("ok1", "ok22", "rattle")
        },
    )
    assert run("audio.md", samples=tone(6, rate=44_100))["found"] == ["rattle"]


def test_the_detector_runs(run, tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "DEFAULT", tiny_dinov2(tmp_path / "net"))
    images = swatches([3, 0, 1])[0]
    detector = run("detect.md", good_images=images[:3], images=images)["detector"]
    assert (detector.predict(images).tolist(), detector.heat_maps(images).shape) == (
        [0, 0, 0, 1],
        (4, 24, 24),
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_training_commands_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(example("new-method.md"))
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
    for line in re.findall(r"(?m)^fewshot train (.*)", text.replace("\\\n", "")):
        first, *rest = shlex.split(line, comments=True)
        load_config(first.removeprefix("--config="), [each for each in rest if each.startswith("--config.")])


@pytest.mark.parametrize(("index", "name"), [(0, "Manhattan"), (1, "NearestExample")])
def test_the_own_head_and_the_own_learner_beat_chance(index, name, tmp_path):
    (tmp_path / "mine.py").write_text(example("new-method.md", index))
    quick = {"model.backbone": "mlp"} if index == 0 else {}
    settings = quick | {"eval.tasks": 50, "eval.validation_tasks": 2}
    trained = train(f"{tmp_path}/mine.py:{name}", steps=20, workdir=tmp_path / "run", settings=settings)
    assert trained.result["accuracy"] - trained.result["ci95"] > 25


def test_the_marked_tables_are_the_generated_ones():
    for page, text in tables.pages().items():
        assert page.read_text() == text
