import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy import stats

from experiments.leaderboard import design
from experiments.report import as_page, as_text
from fewshot_jax.model import Model
from fewshot_jax.study import Store
from fewshot_jax.sweep import Grid, sweep
from tests.data.samples import class_files, labels, refused, write
from tests.experiments.test_commands import fewshot, read_csv
from tests.experiments.test_configs import contents


def test_every_method_gets_the_same_budget_backbone_and_episodes():
    trials = [
        design.trial(name, 301, 50, "val", ["--config.task.shots=3"]) for name in design.suited_methods()
    ]
    configs = [flatten_dict(trial.config.to_dict(), sep=".") for trial in trials]
    shared = [key for key in configs[0] if key.startswith(("data.", "task.", "augment.", "seed"))]
    shared += ["model.backbone", "model.filters", "train.tasks_per_batch"]
    assert all(config[key] == configs[0][key] for config in configs for key in shared)
    assert {(each["pretrain.steps"], each["train.steps"], each["classes.batch"]) for each in configs} == {
        (0, 301, 40),
        (150, 151, 40),
    }
    assert len({trial.cells[0].episodes for trial in trials}) == 1


def test_what_would_make_it_unfair_or_meaningless_is_refused():
    with refused("use --steps"):
        design.target_of(["--config.train.steps=5"])
    with refused("tests on one dataset"):
        design.trial("protonet", 10, 10, "test", ["--config.data.name=omniglot,cub"])


def test_a_users_text_stays_text(tmp_path):
    name = "<b>a*b*_c_ [d](e) ![f](g) `h`"
    assert "&lt;b&gt;a*b*_c_ [d](e) ![f](g) `h`" in as_page(as_text(name), "", tmp_path)


def test_the_command_ranks_methods_on_a_users_folder_and_repeats_nothing(tmp_path):
    birds = write(tmp_path / "birds", class_files(labels(15), 3))
    settings = [
        f"--config.{each}"
        for each in (
            f"data.name={birds}",
            "data.image_size=16",
            "model.backbone=mlp",
            "model.norm=running",
            "task.ways=3",
            "task.queries=2",
            "eval.validation_tasks=2",
        )
    ]
    command = (
        "leaderboard",
        "--methods=protonet,flute,es_maml,matching_net",
        "--steps=4",
        "--tasks=30",
        *settings,
    )
    output = fewshot(tmp_path, *command)
    assert "flute stays missing" in output  # An MLP has no normalisation for it to tune.
    assert "es_maml stays missing. Running statistics" in output
    assert "2 of 4 methods are done" in output
    folder = tmp_path / "runs/leaderboard/4-steps"
    first, second = rows = read_csv(folder / "test/leaderboard.csv")
    store, trials = Store(folder), [design.trial(row["method"], 4, 30, "test", settings) for row in rows]

    [expected] = sweep([Model.load(store.workdir(trials[1]).path)], Grid(tasks=30))
    for column in ("accuracy", "ci95", "ece", "nll"):
        assert float(second[column]) == pytest.approx(expected[column], abs=0.006)
    paired = np.subtract(*(store.estimate([trial], trial.cells[0]).per_task for trial in trials))
    assert [float(second[name]) for name in ("behind", "behind_ci95")] == pytest.approx(
        [paired.mean(), 1.96 * stats.sem(paired)], abs=1e-3
    )
    assert float(first["behind"]) == 0 <= paired.mean()
    assert "data:image/png" in (folder / "test/leaderboard.html").read_text()

    before = contents(folder)
    fewshot(tmp_path, *command)
    assert contents(folder) == before
    write(birds, class_files(labels(15), 4))
    assert "would mix two copies" in fewshot(tmp_path, *command, status=1)
    assert contents(folder) == before
