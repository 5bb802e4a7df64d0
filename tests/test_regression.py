"""Few-shot regression, from arrays to a result."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fewshot_jax import FewShotClassifier, methods
from fewshot_jax.data import from_tasks, load_dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed, Points
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import evaluate
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.nets import Backbone
from fewshot_jax.sweep import Grid, sweep
from tests.experiments.test_configs import config
from tests.toys import blobs

SHORT = ("train.steps=300", "train.learning_rate=0.01", "eval.tasks=60", "eval.validation_tasks=10")


def lines(tasks=30, rows=20):
    """Shuffled rows of straight lines, with a second input that never varies."""
    random = np.random.default_rng(0)
    x, task = random.uniform(-1, 1, tasks * rows), random.permutation(np.arange(tasks).repeat(rows))
    return {"inputs": np.column_stack([x, 0 * x + 0.1]), "targets": x * (task - 15) / 9, "tasks": task}


def test_each_episode_holds_distinct_rows_of_one_task_with_their_own_targets():
    data = from_tasks(**lines())
    episodes, (encoding, target) = Episodes(data, "test", Points(5, 10)).tasks(0, 0, 20), data.format
    parts = (episodes.support, episodes.query)
    x = np.concatenate([part.inputs for part in parts], 1)[..., 0] * encoding.scale[0]
    y = np.concatenate([part.targets for part in parts], 1)[..., 0] * target.scale
    for inputs, targets in zip(x + encoding.mean[0], y + target.mean[0], strict=True):
        slope = np.polyfit(inputs, targets, 1)[0]
        assert len(set(inputs)) == 15
        assert_allclose(targets, slope * inputs, atol=1e-5)
        assert str(round(9 * slope + 15)) in data.class_names("test")


def test_the_evaluator_scores_each_task_as_numpy_does():
    episodes = Episodes(load_dataset("sinusoid"), "val", Points(5, 7))
    variables = {
        "params": {"head": {"kernel": np.float32([[0.3]]), "bias": np.float32([0.5])}},
        "statistics": {},
    }
    found = evaluate(methods.maml(Backbone.of(), steps=1), variables, episodes, tasks=30)["loss"]
    tasks = episodes.tasks(0, 0, 30)
    errors = 0.3 * tasks.support.inputs + 0.5 - tasks.support.targets
    kernel = 0.3 - 0.02 * (errors * tasks.support.inputs).mean(axis=1, keepdims=True)
    bias = 0.5 - 0.02 * errors.mean(axis=1, keepdims=True)
    expected = np.square(kernel * tasks.query.inputs + bias - tasks.query.targets).mean(axis=(1, 2))
    assert_allclose(found.per_task, expected, rtol=1e-4)


def test_a_sinusoid_has_its_published_ranges():
    rows = load_dataset("sinusoid").split("val")
    x, y = rows.inputs.reshape(-1, 256), rows.targets.reshape(-1, 256)
    fits = [
        np.linalg.lstsq(np.column_stack([np.sin(a), -np.cos(a)]), b)[0] for a, b in zip(x, y, strict=True)
    ]
    waves = np.array(fits) @ [1, 1j]
    assert_allclose([abs(waves).min(), abs(waves).max()], [0.1, 5], atol=0.02)
    assert_allclose([np.angle(waves).min(), np.angle(waves).max()], [0, np.pi], atol=0.02)


def test_a_file_of_arrays_is_learned_in_any_units(tmp_path):
    def run(name, unit):
        arrays = lines()
        np.savez(tmp_path / name, **arrays | {key: (arrays[key] + 3) * unit for key in ("inputs", "targets")})
        settings = config("meta_sgd.py:sinusoid", f"data.name={tmp_path / name}", *SHORT)
        return Experiment(settings).run(tmp_path / f"run{unit}")[0]

    plain, large = run("plain.npz", 1), run("large.npz", 1024)
    assert 0 < plain["ci95"] < plain["mse"] < 0.3 * lines()["targets"].var()
    assert large["mse"] == pytest.approx(1024**2 * plain["mse"], rel=1e-3)
    assert json.loads((tmp_path / "run1" / "result.json").read_text()) == plain
    assert (tmp_path / "run1" / "fit.png").read_bytes().startswith(b"\x89PNG")

    model = Model.load(tmp_path / "run1024")
    before, after = sweep([model], Grid(steps=[0, 1], predictors=["linear", "nil"]))
    assert before["mse"] > 2 * after["mse"] == pytest.approx(2 * large["mse"], rel=1e-4)
    with pytest.raises(UserError, match="needs classes, and not real values"):
        FewShotClassifier(model).fit(np.zeros((2, 16, 16)), [0, 1])


def test_label_noise_changes_that_share_of_support_labels_and_nothing_else():
    clean, noisy = (Episodes(blobs(), "train", Fixed(5, 4, 2, noise)).draw(0, 0, 500) for noise in (0, 0.5))
    assert (clean.support.targets != noisy.support.targets).mean() == pytest.approx(0.5 * 4 / 5, abs=0.02)
    jax.tree.map(
        np.testing.assert_array_equal,
        (clean.query, clean.support.inputs),
        (noisy.query, noisy.support.inputs),
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"targets": np.zeros(5)}, "targets has shape"),
        ({"targets": np.full(600, np.nan)}, r"targets\[0\] is not finite"),
        ({"inputs": np.array(["a"] * 600)}, "give numbers"),
        ({"inputs": np.array([None] * 600)}, "Cannot read"),
        ({"tasks": np.arange(600) % 3}, "has 3 groups"),
        ({"tasks": np.full(600, np.nan)}, r"groups\[0\] is nan"),
        ({"splits": np.array(["exam"] * 600)}, "use train, val or test"),
        ({"tasks": None}, "no array named 'tasks'"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, changes, message):
    np.savez(
        tmp_path / "data.npz",
        **{key: value for key, value in (lines() | changes).items() if value is not None},
    )
    with pytest.raises(UserError, match=message):
        load_dataset(str(tmp_path / "data.npz"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["protonet.py:sinusoid"], "head needs classes"),
        (["maml.py", "data.name=sinusoid"], ":sinusoid preset"),
        (["maml.py:sinusoid", "data.test=omniglot"], "cannot be mixed"),
        (["maml.py:sinusoid", "augment.colour=True"], "augment.colour does not apply to rows"),
        (["maml.py:sinusoid", "task.variable=True"], "task.variable needs classes"),
        (["maml.py:sinusoid", "task.shots=300"], "has 256 rows"),
    ],
)
def test_what_cannot_regress_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        Experiment(config(*arguments))
