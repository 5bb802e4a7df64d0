"""What a run has seen never counts in its test."""

import numpy as np
import pytest

from fewshot_jax.data import Preprocessing, Split, load_dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.leaks import Seen, backbone_saw_classes, unseen
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.sweep import Grid, sweep
from tests.data.samples import class_files, contents, expected, labels, refused, write
from tests.experiments.test_configs import TINY, config

NATIVE = Preprocessing(16)
OWN = class_files("abc", 4, "train/") | class_files("de", 4, "val/")
CLEAN = class_files("xyz", 4, "test/")
RENAMED = {f"test/renamed/{number}.png": OWN[f"val/e/{number}.png"] for number in range(2)}
LEAKY = (
    CLEAN
    | {
        path.replace("/new-", "/"): image
        for path, image in class_files(["new-a", "new-d"], 4, "test/").items()
    }
    | RENAMED
    | {"test/y/copy.png": OWN["train/c/0.png"]}
)
LESS = "folder; less 3 seen test classes and 1 other seen images"


def opened(path, files):
    return load_dataset(write(path, files), NATIVE)


def test_seen_names_and_pictures_are_left_out(tmp_path, log):
    seen = Seen.of([opened(tmp_path / "own", OWN)])
    left = unseen(opened(tmp_path / "leaky", LEAKY), "test", seen)
    assert contents(left) == {("test", name): expected(name, 4) for name in "xyz"}
    assert left.edition == LESS
    assert "leaky is used less 3 seen test classes" in log()

    clean = opened(tmp_path / "clean", CLEAN)
    assert unseen(clean, "test", seen) is clean
    ours, theirs = (Episodes([each, each], "test", Fixed(2, 1, 2)).tasks(0, 0, 9) for each in (left, clean))
    np.testing.assert_array_equal(ours.query.inputs, theirs.query.inputs)


def test_a_test_of_only_seen_classes_is_refused(tmp_path):
    with refused("has seen every test class of held, such as 'renamed'"):
        unseen(opened(tmp_path / "held", RENAMED), "test", Seen.of([opened(tmp_path / "own", OWN)]))


def test_training_and_a_later_evaluation_both_leave_them_out(tmp_path):
    own, leaky = write(tmp_path / "own", OWN), write(tmp_path / "leaky", LEAKY)
    settings = ("task.ways=2", "data.image_size=16", f"data.name={own}", f"data.test={leaky}")
    [result] = Experiment(config("protonet.py", *TINY, *settings)).run(tmp_path / "run")
    own.rename(tmp_path / "gone")
    [row] = sweep([Model.load(tmp_path / "run")], Grid())
    assert result["edition"] == row["edition"] == LESS
    assert row["accuracy"] == pytest.approx(result["accuracy"], abs=0.01)


def test_regression_rows_keep_their_targets():
    rows = Split(
        np.arange(6.0)[:, None], tuple(labels(3)), np.array([2, 1, 3]), targets=-np.arange(6.0)[:, None]
    )
    kept = rows.only(np.array([1, 0, 0, 0, 1, 1], bool))
    assert (kept.class_names, kept.class_sizes.tolist()) == (("class00", "class02"), [1, 2])
    assert kept.take(np.arange(3)).ravel().tolist() == (-kept.targets).ravel().tolist() == [0, 4, 5]


def test_a_folder_that_no_run_trained_on_is_tested_whole(tmp_path):
    new = write(tmp_path / "new", class_files(labels(7), 3))
    [row] = sweep([Model.load("npmaml-mini-imagenet-2000-steps")], Grid([str(new)], [7], queries=2, tasks=2))
    assert row["test_ways"] == 7
    assert len(load_dataset(new).class_names("test")) == 2


def test_a_result_says_whether_a_pretrained_backbone_saw_its_classes():
    assert backbone_saw_classes("facebook/dinov2-small", "mini_imagenet") == "yes"
    assert backbone_saw_classes("facebook/dinov2-small", "birds") == "unknown"
    assert backbone_saw_classes(None, "mini_imagenet") == "no"
