"""The docs' reference of config keys, methods and names, from the code itself."""

import importlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

from benchmarks.key_meanings import MEANINGS
from experiments.report import table
from fewshot_jax import inner
from fewshot_jax.config import base_config, read_config
from fewshot_jax.config.build import build_learner
from fewshot_jax.config.history import flat
from fewshot_jax.methods import METHODS, Composed

# Each module's public names. None stands for all that it exports.
API: dict[str, tuple[str, ...] | None] = {
    "": None,
    "task": ("Examples", "Task", "score"),
    "targets": ("Target", "Classes", "Reals", "Mixture"),
    "data": None,
    "data.episodes": ("Episodes",),
    "data.sampling": ("Fixed", "Points", "Pairs", "Variable"),
    "nets": None,
    "heads": None,
    "inner": None,
    "learners": ("Modulation", "NeuralProcess", "PACOH", "WholeClassification"),
    "methods": ("stepping", "Stepping"),
    "training": ("Trainer", "Run", "Schedule", "train"),
    "evaluation": ("evaluate", "Estimate"),
    "workdir": ("Workdir",),
    "config": ("read_config", "compose"),
    "experiment": ("Experiment",),
    "sweep": ("sweep", "Grid"),
    "runtime": None,
}
# The classes whose methods are listed too.
_IN_FULL = (
    "FewShotClassifier",
    "AnomalyDetector",
    "Head",
    "Learner",
    "Model",
    "Examples",
    "Experiment",
    "Dataset",
)


def keys() -> str:
    def shown(value: Any) -> str:
        return "" if value in ("", None) else f"`{value}`"

    default, paper = (flat(base_config("protonet", preset)) for preset in ("", "paper"))
    shared = sorted((key for key in default if not key.startswith("method.")), key=_order)
    rows = (
        [f"`{key}`", shown(default[key]), shown(paper[key]) * (paper[key] != default[key]), MEANINGS[key]]
        for key in shared
    )
    return table(["Key", "Default", "`:paper`", "Meaning"], rows)


def methods(published: Mapping[str, Mapping[str, str]]) -> str:
    rows = []
    for name in METHODS:
        theirs, options = published[name], read_config(name).method.to_dict()
        figure = "{} / {} ({})".format(theirs["one_shot"], theirs["five_shot"] or "none", theirs["setting"])
        listed = ", ".join(
            f"`{key}`" if value is None else f"`{key}={value}`"
            for key, value in options.items()
            if key != "name"
        )
        rows.append(
            [f"`{name}`", theirs["paper"], _parts(name), listed, figure if theirs["one_shot"] else ""]
        )
    return table(["Config", "Paper", "Parts", "`method.*`", "Published"], rows)


def api() -> str:
    sections, listed = [], []
    for suffix, names in API.items():
        module, rows = importlib.import_module(".".join(filter(None, ["fewshot_jax", suffix]))), []
        for name in names or module.__all__:
            is_named = inspect.isclass(found := getattr(module, name)) or inspect.isfunction(found)
            if not is_named or found in listed:
                continue
            listed.append(found)
            rows.append(_entry(name, found))
            members = vars(found).items() if name in _IN_FULL else ()
            own = [
                key
                for key, value in members
                if key[0] != "_" and not key.startswith("set_") and _is_member(value)
            ]
            rows += [_entry(f"{name}.{key}", getattr(found, key)) for key in own]
        sections.append(f"## {module.__name__}\n\n{table(['Name', 'Does'], rows)}")
    return "\n\n".join(sections)


def _order(key: str) -> tuple[int, int]:
    sections = ("seed", "data", "task", "augment", "model", "train", "pretrain", "classes", "eval")
    return sections.index(key.split(".")[0]), list(MEANINGS).index(key)


def _is_member(value: Any) -> bool:
    return inspect.isfunction(value) or isinstance(value, classmethod | property)


def _entry(name: str, found: Any) -> list[str]:
    """It raises for a name without a docstring of its own."""
    text = found.__doc__
    if not text or text.startswith(f"{name}("):
        raise ValueError(f"{name} has no docstring.")
    is_called = callable(found) and not inspect.isabstract(found) and not hasattr(found, "__cause__")
    arguments = (
        f"({', '.join(each for each in inspect.signature(found).parameters if each != 'self')})"
        if is_called
        else ""
    )
    summary = re.sub(r"[|<]", r"\\\g<0>", " ".join(text.strip().split("\n\n")[0].split()))
    return [f"`{name}{arguments}`", summary]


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
