"""The commands, run as users run them."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fewshot_jax import FewShotClassifier
from fewshot_jax.data import load_dataset
from fewshot_jax.model import Model
from fewshot_jax.workdir import Workdir
from tests.data.samples import class_files, labels, write
from tests.toys import assert_close

ROOT = Path(__file__).parents[2]
TINY = (
    "--config=configs/anil.py",
    "--config.model.filters=8",
    "--config.model.norm=batch",
    "--config.train.steps=4",
    "--config.eval.tasks=20",
    "--config.eval.validation_tasks=10",
)
TERMINATE_AFTER_ONE_CELL = """
import signal
from fewshot_jax import sweep
def results(*arguments, results=sweep.results):
    yield next(results(*arguments))
    signal.raise_signal(signal.SIGTERM)
sweep.results = results
"""

pytestmark = pytest.mark.xdist_group("commands")


def start(folder, *arguments, before="", **environment):
    command = [
        sys.executable,
        "-c",
        f"{before}from experiments.cli import main; main()",
        *map(str, arguments),
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.Popen(
        command, cwd=folder, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def fewshot(folder, *arguments, status=0, **options):
    process = start(folder, *arguments, **options)
    output, _ = process.communicate(timeout=600)
    assert process.returncode == status, output
    return output


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that was trained outside the checkout, in its default workdir, and then moved."""
    folder = tmp_path_factory.mktemp("commands")
    output = fewshot(folder, "train", *TINY)
    assert "anil on omniglot, 5-way 1-shot" in output
    assert "orbax" not in output.lower()
    [workdir] = (folder / "runs").iterdir()
    return workdir.rename(folder / "moved")


def test_train_writes_its_result(trained):
    result = json.loads((trained / "result.json").read_text())
    expected = {"method": "anil", "dataset": "omniglot", "ways": 5, "shots": 1, "tasks": 20, "train_steps": 4}
    assert result.items() >= (expected | {"seed": 0, "transductive": True, "device": "cpu"}).items()
    assert result["accuracy"] > result["ci95"] > 1
    assert "jax" in result["versions"]


def test_evaluate_reproduces_the_result_and_leaves_out_impossible_cells(trained, tmp_path):
    grid = ("--ways=5,7", "--steps=0,5", "--predictors=linear,nil")
    output = fewshot(tmp_path, "evaluate", f"--workdir={trained}", *grid, "--output=out.csv")
    rows = read_csv(tmp_path / "out.csv")
    columns = (
        "method,predictor,test_steps,dataset,train_shots,test_shots,test_ways,accuracy,ci95,transductive"
    )
    assert list(rows[0])[:10] == columns.split(",")
    cells = {(row["predictor"], row["test_steps"], row["test_ways"]): float(row["accuracy"]) for row in rows}
    assert list(cells) == [("linear", "0", "5"), ("linear", "5", "5"), ("nil", "0", "5"), ("nil", "0", "7")]
    assert cells["linear", "5", "5"] == round(
        json.loads((trained / "result.json").read_text())["accuracy"], 2
    )
    assert "trained on 5 ways cannot tell 7 apart" in output


def test_a_terminated_evaluate_keeps_its_finished_cells_apart(trained, tmp_path):
    (earlier := tmp_path / "out.csv").write_text("method,predictor,test_steps,earlier")
    arguments = (f"--workdir={trained}", "--steps=0,5", "--output=out.csv")
    output = fewshot(tmp_path, "evaluate", *arguments, status=1, before=TERMINATE_AFTER_ONE_CELL)
    assert "Interrupted." in output.splitlines()
    assert [row["test_steps"] for row in read_csv(tmp_path / "out-unfinished.csv")] == ["0"]
    assert earlier.read_text() == "method,predictor,test_steps,earlier"


def test_predict_labels_images_and_keeps_names_as_text(trained, tmp_path):
    names = ["=cmd", "größe", *labels(5)]  # More classes than the linear head has.
    support = write(tmp_path / "support", class_files(names, count=1))
    images = Path(shutil.copytree(support, tmp_path / "images"))
    (images / "broken.png").write_bytes(b"not a picture")
    flags = (f"--model={trained}", "--support=support", "--images=images", "--output=out.csv")
    assert "broken.png is not a readable image" in fewshot(tmp_path, "predict", *flags)
    found = {row["path"]: row["label"] for row in read_csv(tmp_path / "out.csv")}
    assert found == {f"images/{name}/0.png": name.replace("=", "'=") for name in names} | {
        "images/broken.png": ""
    }


def test_predict_says_when_the_examples_cannot_be_told_apart(trained, tmp_path):
    support = write(tmp_path / "support", class_files(["a"], count=2))
    shutil.copytree(support / "a", support / "b")
    flags = (f"--model={trained}", "--method=prototype", "--support=support", "--save=twins.safetensors")
    output = fewshot(tmp_path, "predict", *flags)
    assert "no better than chance" in output
    assert "Mislabelled" not in output


def test_a_transductive_model_classifies_each_image_on_its_own(trained):
    model, images = Model.load(trained), load_dataset("omniglot").split("val").inputs
    classify = FewShotClassifier(model).fit(images[[0, 1, 20]], ["a", "a", "b"]).predict_proba
    assert model.learner.transductive
    assert classify(images[[2, 3, 4]])[0, 0] == classify(images[[2, 50, 90]])[0, 0]


@pytest.mark.slow
def test_two_processes_and_two_devices_match_one_device(trained, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        cluster = (f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--processes=2", "--workdir=hosts")
    processes = [
        start(tmp_path, "train", *TINY, *cluster, f"--process_id={i}", JAX_NUM_CPU_DEVICES="1")
        for i in (0, 1)
    ]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    fewshot(tmp_path, "train", *TINY, "--workdir=one", JAX_NUM_CPU_DEVICES="1")
    expected = Workdir(tmp_path / "one").variables()[0]
    for path in (tmp_path / "hosts", trained):
        assert_close(Workdir(path).variables()[0], expected, 1e-4)
        assert len(Workdir(path).metrics()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", *TINY, "--config.train.stpes=1"], "did you mean train.steps?"),
        (["evaluate", "--workdir=.", "--tasks=many"], "--tasks"),
        (["trian"], "choose from train"),
    ],
)
def test_a_mistake_ends_in_one_line(tmp_path, arguments, message):
    [line] = fewshot(tmp_path, *arguments, status=1).splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_help_shows_an_example_and_the_commands_own_flags(tmp_path):
    output = fewshot(tmp_path, "evaluate", "--help")
    assert "fewshot evaluate --workdir=" in output
    assert "--checkpoints:" in output
    assert "verbosity" not in output
