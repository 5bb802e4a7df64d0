"""The paper's grid and report, on made-up scores."""

import dataclasses
import re

import numpy as np
import pytest

from experiments.paper import design
from experiments.paper.claims import AHEAD, CLAIMS, LEVEL, Check
from experiments.paper.design import SCALES, Variant
from experiments.paper.report import write_report
from experiments.paper.results import Results, parts
from experiments.report import Summary, as_page, difference
from fewshot_jax.config import PRESETS
from fewshot_jax.config.build import build_learner
from fewshot_jax.config.plan import Plan
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import Estimate
from fewshot_jax.study import Store
from fewshot_jax.study.store import Scored
from tests.experiments.test_commands import read_csv

PAPER = SCALES["paper"]


def as_published(folder, scale=PAPER, seed=0, methods=design.METHODS, offset=0, fingerprint="a"):
    """Results whose every cell has the paper's accuracy, and a CKA of a half."""
    results, scores = Results(scale, Store(folder)), {}
    tests = [(design.published_test(row), float(row["accuracy"])) for row in design.published()]
    for test, accuracy in [*tests, *((test, 50) for test in design.figure_tests())]:
        metrics = dict.fromkeys(("accuracy", "early", "penult", "head"), [(accuracy + offset) / 100] * 2)
        if test.variant.method in methods:
            scored = Scored(metrics, fingerprint, fingerprint, f"device{seed}")
            scores.setdefault(test.variant, {})[test.cell(scale)] = scored
    for variant, cells in scores.items():
        results.store.add(results.trials[variant][seed], cells)
    return results


def test_the_grid_is_the_papers_and_every_cell_can_be_tested():
    tables = design.trials(PAPER, parts(PAPER)["tables"])
    assert (len(design.published()), len(tables)) == (552, 16)
    assert sum(len(seeds[0].cells) for seeds in tables.values()) == 416
    for variant, seeds in tables.items():
        preset = design.preset(variant.method, "paper" if variant.shots == 1 else "paper_5shot")
        assert [trial.config.seed for trial in seeds] == [0, 1, 2]
        assert Plan.of(seeds[0].config) == Plan.of(preset)
        tester = build_learner(preset).for_testing()
        assert (tester.head.name, tester.steps) == design.METHODS[variant.method]
    for trial in Results(PAPER, Store("")).all_trials[::3]:
        for cell in trial.cells:
            assert build_learner(trial.config).for_testing(cell.predictor, cell.steps).steps == cell.steps


def test_a_variant_that_changes_nothing_shares_the_presets_run():
    assert Variant("npmaml").changed({"model.norm": "batch", "method.rate": 0.5}) == Variant("npmaml")
    assert design.best_npmaml().config(PAPER, 0).to_dict() == design.preset("npmaml", "best").to_dict()


def test_the_papers_own_figures_bear_out_its_claims_as_they_are_read_here(tmp_path):
    results = as_published(tmp_path)
    for check in (check for checks in CLAIMS.values() for check in checks if check.metric == "accuracy"):
        difference = results.estimate(check.first) - results.estimate(check.second)
        assert check.verdict(difference) == "holds", (check.label, difference.mean)


@pytest.mark.parametrize(
    ("values", "asserted", "verdict"),
    [
        ([2, 3], AHEAD, "holds"),
        ([-2, -3], AHEAD, "fails"),
        ([-1, 3], AHEAD, "unclear"),
        ([1, 2], LEVEL, "unclear"),
    ],
)
def test_verdicts(values, asserted, verdict):
    assert Check("", None, None, asserted).verdict(Estimate(np.array(values))) == verdict


def test_machines_merge_by_averaging_seeds_and_no_row_is_lost(tmp_path):
    here = as_published(tmp_path / "here", methods=["npmaml", "boil"])
    there = as_published(tmp_path / "there", seed=1, methods=["npmaml"], offset=2)
    assert here.store.merge(there.store, here.all_trials) > 0
    assert here.store.merge(there.store, here.all_trials) == 0
    here.write(tmp_path)
    there.write(tmp_path)
    rows = {
        (row["table"], row["method"], row["dataset"], row["test_shots"]): row
        for row in read_csv(tmp_path / "paper.csv")
    }
    published = {
        (row["table"], row["method"], row["dataset"], row["test_shots"]): row for row in design.published()
    }
    for method, seeds, offset in (("npmaml", "2", 1), ("boil", "1", 0)):
        ours, theirs = (table["1", method, "fc100", "5"] for table in (rows, published))
        assert float(ours["accuracy"]) == pytest.approx(float(theirs["accuracy"]) + offset)
        assert (ours["seeds"], ours["train_steps"], ours["transductive"]) == (seeds, "30000", "True")
    assert {method for _, method, _, _ in rows} == {"npmaml", "boil"}

    other_copy = as_published(tmp_path / "other", seed=2, methods=["boil"], fingerprint="b")
    with pytest.raises(UserError, match="two copies of mini_imagenet"):
        here.store.merge(other_copy.store, here.all_trials)


@pytest.mark.parametrize("steps", [30_000, 5000])
def test_the_report_shows_what_is_missing_and_judges_only_at_full_length(tmp_path, steps):
    results = as_published(tmp_path / "runs", dataclasses.replace(PAPER, steps=steps), methods=["boil"])
    results.write(tmp_path)
    path = write_report(results)
    page, markdown = path.read_text(), (path.parent / "markdown" / "README.md").read_text()
    assert (
        (tmp_path / "paper.csv").exists()
        == ("collapses under NIL.** Verdict: holds" in markdown)
        == (steps == 30_000)
    )
    assert ("Verdict" in markdown) == (steps == 30_000)
    assert "<td>missing (49.8 ± " in page
    assert [source[:22] for source in re.findall('src="([^"]*)', page)] == ["data:image/png;base64,"]
    assert "Figure 3" in page
    assert "Figure 3" not in markdown


def test_the_report_takes_what_a_workdir_lacks_from_the_csv_file_and_does_not_pair_it(tmp_path):
    as_published(tmp_path / "there", methods=["npmaml"], offset=1).write(tmp_path)
    (here := as_published(tmp_path / "here", methods=["boil"])).write(tmp_path)
    page = write_report(here).read_text()
    assert "<td>50.8 ± 0.0† (49.8 ± " in page
    assert "<td>-0.3</td>\n<td>+0.7 ± 0.0†</td>" in page
    assert difference(Summary(2, 3), Summary(1, 4)) == (1, 5)


def test_markup_in_a_report_stays_text(tmp_path):
    page = as_page("<script>alert(1)</script>", "<b>", tmp_path)
    assert "<script>" not in page
    assert "<b>" not in page


def test_rows_from_before_a_preset_changed_are_not_reported(tmp_path, monkeypatch):
    as_published(tmp_path / "old", methods=["npmaml"]).write(tmp_path)
    monkeypatch.setitem(PRESETS["paper"], "train.learning_rate", 0.5)
    (results := Results(PAPER, Store(tmp_path / "new"))).write(tmp_path)
    assert results.found(design.Test(Variant("npmaml"))) is None
    assert read_csv(tmp_path / "paper.csv")
