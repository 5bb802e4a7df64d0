"""Writes docs/method-table.md from the configs and results/: python -m benchmarks.method_table"""

import csv
from pathlib import Path

from experiments.report import MISSING, table
from fewshot_jax import inner
from fewshot_jax.config.build import build_learner
from fewshot_jax.config.files import read_config
from fewshot_jax.methods import METHODS, Composed

ROOT = Path(__file__).parents[1]

_INTRODUCTION = """# All methods

`python -m benchmarks.method_table` generates this page. Each name is a config, with its default's parts.

**The two columns of figures cannot be compared.** Published ones are accuracies on 5-way miniImageNet at 1
and 5 shots, each with its own backbone and protocol, and some as other papers quote them. A blank means that
none was confirmed. Ours are short runs with one seed: the accuracy on
[the Omniglot leaderboard](leaderboard.md#omniglot), or the error in [regression](regression.md#uncertainty).
"""


def markdown() -> str:
    published, ranked, regressed = map(_by_method, ("published", "leaderboard-omniglot", "uncertainty"))
    rows = []
    for name in METHODS:
        theirs = published[name]
        figure = "{} / {} ({})".format(theirs["one_shot"], theirs["five_shot"] or "none", theirs["setting"])
        ours = [MISSING, ""]
        if row := ranked.get(name):
            scale = "Omniglot, {ways}-way {shots}-shot, {steps} steps, {filters} filters".format(**row)
            ours = [f"{float(row['accuracy']):.1f} ± {float(row['ci95']):.1f}", scale]
        elif row := regressed.get(name):
            scale = "{dataset}, {shots}-shot, {train_steps} steps".format(**row)
            ours = [f"MSE {float(row['mse']):.2f} ± {float(row['ci95']):.2f}", scale]
        rows.append([f"`{name}`", theirs["paper"], _parts(name), figure if theirs["one_shot"] else "", *ours])
    return f"{_INTRODUCTION}\n{table(['Config', 'Paper', 'Parts', 'Published', 'Ours', 'Run at'], rows)}\n"


def _by_method(name: str) -> dict[str, dict[str, str]]:
    lines = (ROOT / "results" / f"{name}.csv").read_text(encoding="utf-8").splitlines()
    return {row["method"]: row for row in csv.DictReader(lines)}


def _parts(name: str) -> str:
    def kind(part: object) -> str:
        return f"`{type(part).__name__}`"

    config = read_config(name)
    if not isinstance(learner := build_learner(config), Composed):
        return f"{kind(learner)}, written directly"
    loop, steps = learner.inner, learner.for_testing().steps
    adapts = "all" if learner.adapts == ("*",) else ", ".join(f"`{each}`" for each in learner.adapts)
    extras = [key for key, weight in config.classes.items() if weight and key not in ("batch", "centred")]
    parts = {
        "pretrained": config.pretrain.steps,
        "trained on classes" + (f" ({', '.join(extras)})" if extras else ""): config.train.objective
        == "classes",
        "fixed backbone": learner.fixed_body,
        kind(learner): type(learner) is not Composed,
        kind(learner.modulation): learner.modulation,
        f"{kind(learner.head)} head": True,
        f"{steps} x {kind(loop.update)} on {adapts}": steps,
        kind(learner.inner_loss): learner.inner_loss is not inner.prediction_error,
        kind(loop.meta_gradient): learner.steps
        and config.train.objective == "episodes"
        and loop.meta_gradient != inner.unrolled,
    }
    return "; ".join(part for part, is_used in parts.items() if is_used)


if __name__ == "__main__":
    (ROOT / "docs/method-table.md").write_text(markdown(), encoding="utf-8")
