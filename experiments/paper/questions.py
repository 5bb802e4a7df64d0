"""What the paper leaves open, as tables of tests on validation classes."""

import itertools
from typing import Any, NamedTuple

from fewshot_jax.config import Settings
from fewshot_jax.config.fitting import FIXED_STATISTICS_RATE
from fewshot_jax.learners.composed import NORMS

from .design import FC100, MINI, Scale, Test, Variant, best_npmaml

NPMAML, PROTONET = Variant("npmaml"), Variant("protonet")
_SUPPORT = {"model.norm": "support"}
_READINGS = {
    "method.squared": (False, True),
    "method.pairs": ("mean", "sum"),
    "method.prototypes": ("before", "after"),
    "method.stop_gradient": ("inner", "outer", "both"),
}
_MIXED = {
    "task.variable": True,
    "task.min_ways": 3,
    "task.max_ways": 8,
    "task.max_support": 16,
    "task.max_queries": 4,
}
_LEARNED = {"method.rates": "tensor"}
_BEYOND: tuple[dict[str, Any], ...] = (
    {},
    _LEARNED,
    _LEARNED | {"method.inner_loss": "cross_entropy"},
    {"method.radius": 0.1},
    {"method.adapts": "penult"},
    _LEARNED | {"method.inner_loss": "cross_entropy", "method.adapts": "penult"},
)


class Entry(NamedTuple):
    """A test's accuracy or, with a `baseline`, its paired gain over that."""

    test: Test
    baseline: Test | None = None


class Question(NamedTuple):
    title: str
    explanation: str
    rows: dict[str, dict[str, Entry]]  # by row and column


def questions(scale: Scale) -> dict[str, Question]:
    return {
        "readings": _readings(scale),
        "norms": _norms(),
        "beyond": _beyond(),
        "resizing": _resizing(scale),
    }


def _on_val(
    variant: Variant, dataset: str = MINI, shots: int | None = None, steps: int | None = None
) -> Test:
    return Test(variant, dataset, shots, steps=steps, split="val")


def _readings(scale: Scale) -> Question:
    def tried(values: tuple[object, ...]) -> bool:
        changes = [key for key, value in zip(_READINGS, values, strict=True) if value != _READINGS[key][0]]
        with_after = len(changes) == 2 and changes[1] == "method.prototypes"
        return scale.name == "paper" or len(changes) < 2 or with_after

    readings = filter(tried, itertools.product(*_READINGS.values()))
    five_shots: tuple[Settings, ...] = ({}, {"method.points": "means"}, {"method.own_class": True})
    variants = [NPMAML.changed(dict(zip(_READINGS, values, strict=True))) for values in readings]
    variants += [Variant("npmaml", 5).changed(changes) for changes in five_shots]
    rows = {
        variant.name: {
            "0 steps": Entry(_on_val(variant, steps=0)),
            "1 step": Entry(_on_val(variant)),
            "gain from the step": Entry(_on_val(variant), _on_val(variant, steps=0)),
            "gain over ProtoNet": Entry(_on_val(variant), _on_val(Variant("protonet", variant.shots))),
        }
        for variant in variants
    }
    for variant in (PROTONET, PROTONET.changed({"method.squared": False}), Variant("protonet", 5)):
        rows[variant.name] = {"0 steps": Entry(_on_val(variant))}
    return Question(
        "Which reading of Eq. 11-12 is best?",
        "miniImageNet. All keep one step, the rate of 0.5 and a stopped gradient. At 1 shot the paper gains "
        "6.4 points from the step and 1.7 over ProtoNet, on test classes.",
        rows,
    )


def _norms() -> Question:
    rows = {}
    for (dataset, shots), norm in itertools.product(((MINI, 1), (FC100, 1), (FC100, 5)), NORMS):
        ours, theirs = (
            _on_val(each.changed({"model.norm": norm}), dataset, shots=shots) for each in (NPMAML, PROTONET)
        )
        if norm == "running":
            ours = ours._replace(variant=ours.variant.changed({"method.rate": FIXED_STATISTICS_RATE}))
        rows[f"{dataset}, {shots}-shot, {norm}"] = {
            "ProtoNet": Entry(theirs),
            "NP-MAML": Entry(ours),
            "NP-MAML's gain from its step": Entry(ours, ours._replace(steps=0)),
            "NP-MAML's gain over ProtoNet": Entry(ours, theirs),
            "ProtoNet's gain over `running`": Entry(
                theirs, theirs._replace(variant=PROTONET.changed({"model.norm": "running"}))
            ),
        }
    return Question(
        "Is the cross-domain gain the step's or the normalisation's?",
        "Trained on 1-shot miniImageNet, tested under the same `model.norm`. Only `batch` is transductive. "
        f"Under `running`, the step's rate is {FIXED_STATISTICS_RATE}.",
        rows,
    )


def _beyond() -> Question:
    baseline = PROTONET.changed(_SUPPORT | {"method.squared": False})
    variants = [NPMAML.changed(_SUPPORT | changes) for changes in _BEYOND]
    variants += [best_npmaml(), best_npmaml().changed(_MIXED)]
    variants += [baseline.changed(changes) for changes in ({"method.squared": True}, {}, _MIXED)]

    def columns(variant: Variant, split: str) -> dict[str, Entry]:
        entries = {}
        for dataset in (MINI, FC100):
            test = Test(variant, dataset, split=split)
            entries[dataset] = Entry(test)
            if variant.method == "npmaml":
                entries[f"{dataset}: gain from the step"] = Entry(test, test._replace(steps=0))
            if variant != baseline:
                entries[f"{dataset}: gain over ProtoNet"] = Entry(test, test._replace(variant=baseline))
        return entries

    def label(variant: Variant) -> str:
        mixed = dict(variant.changes).get("task.variable")
        shown = tuple((key, value) for key, value in variant.changes if key not in _SUPPORT | _MIXED)
        return variant._replace(changes=shown).name + (", mixed ways and shots" if mixed else "")

    rows = {label(variant): columns(variant, "val") for variant in variants}
    rows["`npmaml.py:best`, on test classes"] = columns(best_npmaml(), "test")
    return Question(
        "How good can NP-MAML be without transduction?",
        "5-way 1-shot, all under `support` normalisation. Gains are over ProtoNet with NP-MAML's unsquared "
        "distance. Mixed training has 3 to 8 ways and up to 16 support images. The "
        "last row is the only one on test classes.",
        rows,
    )


def _resizing(scale: Scale) -> Question:
    rows = {}
    for variant, steps in ((NPMAML, 1), (NPMAML, 0), (PROTONET, 0)) if scale.name == "paper" else ():
        resized = _on_val(variant, FC100, steps=steps)
        native = resized._replace(native_size=True)
        entries = {
            "84 px": Entry(resized),
            "32 px": Entry(native),
            "gain without resizing": Entry(native, resized),
        }
        rows[f"{variant.name}, {steps} steps"] = entries
    return Question(
        "Does FC100 need resizing?", "Trained at 84 px; FC100 is tested enlarged, and at its own size.", rows
    )
