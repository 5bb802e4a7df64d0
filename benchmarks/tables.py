"""Writes the docs' marked tables and learning curves from results/: python -m benchmarks.tables"""

import json
import re
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks import reference, report
from benchmarks.results import reported
from benchmarks.text import table as text_table
from experiments.paper.design import FC100, MINI, published
from experiments.report import MISSING, table

ROOT = Path(__file__).parents[1]

Row = dict[str, str]

_NAMES = {
    MINI: "miniImageNet",
    FC100: "FC100",
    "cifar_fs": "CIFAR-FS",
    "cub": "CUB",
    "caltech": "Caltech-101",
    "omniglot": "Omniglot",
    "steel": "Steel defects (NEU-DET)",
    "signs": "Traffic signs (GTSRB, 32 px)",
    "tiles": "Magnetic tiles",
    "tiles-good-or-not": "The same, as good or defective",
    "clinc150": "CLINC150",
    "esc50": "ESC-50",
    "fsdd": "Spoken digits",
} | text_table.NAMES
_SHOTS = {"1": "1", "5": "5", "1-10": "uneven"}
_HEADS = {
    "Prototypes": "`prototype`, nearest centroid",
    "Cosine": "`nil`, the same by cosine",
    "Logistic(c=10.0": "`logistic`, C = 10",
    "ShrinkageLDA(whitening=30.0": "`lda`",
}
_PAPER_ROWS = {
    "NP-MAML": ("npmaml", "1"),
    "The same with 0 steps": ("npmaml", "0"),
    "ProtoNet": ("protonet", "0"),
}
_ACCURACY, _MSE = "{accuracy:.1f} ± {ci95:.1f}", "{mse:.2f} ± {ci95:.2f}"
# Tables with a line for each row of their files: (page, mark) -> (the files, each heading's format)
_PLAIN = {
    ("results.md", "adapters"): (
        "predict-adapters predict-adapters-pmf",
        {
            "Dataset": "{dataset}",
            "Method": "`{method}`",
            "Steps": "{steps}",
            "Tasks": "{tasks}",
            "Lead": "{lead:+.1f} ± {lead_ci95:.1f}",
        },
    ),
    ("results.md", "omniglot"): (
        "leaderboard-omniglot",
        {
            "Method": "`{method}`",
            "Accuracy, %": _ACCURACY,
            "ECE": "{ece:.3f}",
            "Training, s": "{train_seconds:.0f}",
            "A task, ms": "{task_ms:.1f}",
        },
    ),
    ("results.md", "defaults"): (
        "omniglot",
        {"Config": "`{method}`", "Accuracy, %": _ACCURACY, "Whole command, s": "{seconds}"},
    ),
    ("results.md", "cifar-candidates"): (
        "cifar_fs-candidates",
        {"Candidate": "{candidate}", "1 shot": "{one_shot}", "5 shots": "{five_shot}"},
    ),
    ("results.md", "sinusoid"): (
        "sinusoid",
        {"Config": "`{method}`", "Test shots": "{test_shots}", "MSE": _MSE},
    ),
    ("results.md", "uncertainty"): (
        "uncertainty",
        {
            "Config": "`{method}`",
            "Steps": "{train_steps:,}",
            "MSE": _MSE,
            "NLL": "{nll:.2f}",
            "Coverage, %": "{coverage:.1f}",
        },
    ),
    ("results.md", "meta-parameters"): (
        "meta-parameters",
        {"Config": "`{config}`", "MSE": _MSE, "First-order MAML": "{fomaml_mse:.2f} ± {fomaml_ci95:.2f}"},
    ),
    ("paper.md", "norms"): (
        "protonet-norms",
        {"Filter": "{resample}", "`model.norm`": "`{norm}`", "Accuracy, %": _ACCURACY},
    ),
    ("results.md", "unknown"): (
        "labelling-unknown",
        {
            "Dataset": "{name}",
            "Shots": "{shots}",
            "AUROC": "{auroc}",
            "Outsiders rejected": "{outsiders}",
            "Others rejected": "{known}",
        },
    ),
    ("results.md", "asking"): (
        "labelling-asking",
        {
            "Dataset": "{name}",
            "At random": "{random:.1f}",
            "Asked": "{asked:.1f}",
            "Lead": "{lead:+.1f} ± {lead_ci95:.1f}",
        },
    ),
    ("results.md", "inspection"): (
        "labelling-inspection",
        {
            "AUROC": "{auroc:.3f}",
            "Defective tiles flagged": "{defective_flagged} of {defective}",
            "Good tiles flagged": "{good_flagged} of {good}",
        },
    ),
    ("speed.md", "calls"): (
        "labelling-cpu",
        {
            "Images in a call": "{count}",
            "Precision": "{precision}",
            "Form": "`{form}`",
            "Images per second": "{images_per_second}",
            "Cosine to our features": "{cosine:.4f}",
        },
    ),
    ("speed.md", "command"): (
        "labelling-command",
        {
            "Form": "`{form}`",
            "First run, s": "{first_seconds}",
            "Second run, s": "{second_seconds}",
            "Peak MiB": "{peak_mib:.0f}",
        },
    ),
    ("speed.md", "memory"): ("labelling-memory", {"Images": "{queries:,}", "Peak MiB": "{peak_mib:.0f}"}),
    ("speed.md", "texts"): (
        "text-speed",
        {
            "Dataset": "{name}",
            "Texts in a call": "{texts}",
            "Ours": "{fewshot}",
            "Theirs": "{peer}",
            "Largest difference in a feature": "{difference}",
        },
    ),
    ("results.md", "whisper"): (
        "audio-whisper",
        {"Dataset": "{name}", "Shots": "{test_shots}", "Accuracy, %": _ACCURACY, "ECE": "{ece:.3f}"},
    ),
    ("results.md", "intents"): (
        "text-intents",
        {
            "Encoder": "`{model}`",
            "Dataset": "{name}",
            "Shots": "{shots}",
            "Accuracy, %": "{accuracy:.1f}",
            "Mean confidence, %": "{confidence:.1f}",
            "Out-of-scope AUROC": "{out_of_scope_auroc:.3f}",
        },
    ),
    ("results.md", "audio-presets"): (
        "audio-presets",
        {
            "Config": "`{method}`",
            "Steps": "{steps:,}",
            "Clips in a step": "{clips_per_step}",
            "Test tasks": "{tasks:,}",
            "ESC-50": _ACCURACY,
            "Published": "{published:.1f}",
            "Spoken digits": "{digits:.1f} ± {digits_ci95:.1f}",
        },
    ),
    ("results.md", "painting"): (
        "in-context-painting",
        {
            "Task": "{task}",
            "Its own prompt": "{right:.1f}",
            "Another task's": "{other:.1f} ± {other_ci95:.1f}",
            "Copying the query": "{copy:.1f} ± {copy_ci95:.1f}",
        },
    ),
    ("speed.md", "relatives"): (
        "relatives",
        {
            "Config": "`{method}`",
            "Relative": "`{relative}`",
            "Step, ms": "{step_ms:.0f}",
            "Ratio": "{ratio:.2f}",
            "MiB at 10 inner steps": "{mib_at_10_steps}",
            "At 100": "{mib_at_100_steps}",
        },
    ),
}


def pages() -> dict[Path, str]:
    """Each page's text, with its tables up to date."""
    tables = {
        "configuration.md": {"keys": reference.keys()},
        "methods.md": {"methods": reference.methods({row["method"]: row for row in reported("published")})},
        "api.md": {"api": reference.api()},
        "results.md": {
            "test": _test(),
            "validation": _validation(),
            "default": _default(),
            "confidence": _confidence(),
            "safeguards": _safeguards(),
            "setfit": text_table.beside_setfit(),
            "cifar": _cifar(),
            "recipe": _recipe(),
            "candidates": _candidates(),
        },
        "paper.md": {"results": _beside_the_paper(), "step": _step(), "forms": _forms()},
        "speed.md": {
            device: report.table(device, report.read_rows(ROOT / f"results/speed-{device}.csv"))
            for device in ("cpu", "gpu")
        },
    }
    for (name, mark), (files, columns) in _PLAIN.items():
        rows = (row for file in files.split() for row in reported(file))
        rows = (row | {"name": _NAMES.get(row.get("dataset", ""), "")} for row in rows)
        lines = ([form.format(**_with_numbers(row)) for form in columns.values()] for row in rows)
        tables[name][mark] = table(list(columns), lines)
    texts = {}
    for name, marked in tables.items():
        text = (page := ROOT / "docs" / name).read_text(encoding="utf-8")
        for mark, markdown in marked.items():
            text = report.with_table(text, mark, markdown)
        texts[page] = text
    return texts


def _with_numbers(row: Row) -> dict[str, Any]:
    return {
        key: json.loads(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else text for key, text in row.items()
    }


def _accuracy(row: Row) -> str:
    return _ACCURACY.format(**_with_numbers(row))


def _gain(row: Row, name: str) -> str:
    return f"{float(row[name]):+.1f} ± {float(row[f'{name}_ci95']):.1f}"


def _cifar() -> str:
    rows = reported("cifar_fs")
    named = zip(("ProtoNet, 6,000 steps at 16 ways", "The recipe below"), rows[::2], rows[1::2], strict=True)
    return table(
        ["", "1 shot", "5 shots"], ([name, _accuracy(one), _accuracy(five)] for name, one, five in named)
    )


def _step() -> str:
    cells: dict[tuple[str, str], list[Row]] = {}
    for row in (row for row in reported("step-on-recipe") if row["split"] == "test"):
        cells.setdefault((_NAMES[row["dataset"]], row["shots"]), []).append(row)
    lines = (
        [*cell, _accuracy(protonet), _accuracy(ours), _gain(ours, "lead"), _gain(ours, "step")]
        for cell, (protonet, _, ours) in cells.items()
    )
    return table(["Dataset", "Shots", "ProtoNet", "NP-MAML", "Its lead", "Its gain from the step"], lines)


def _forms() -> str:
    rows = {row["run"]: row for row in reported("step-on-recipe") if not row["run"].endswith("-long")}
    lines = (
        [f"`{run}`", _accuracy(row), _gain(row, "step") * (row["steps"] != "0")] for run, row in rows.items()
    )
    return table(["Form", "Accuracy", "Gain from the step"], lines)


def _test() -> str:
    rows = reported("predict-test-dinov2-small")
    lines = (
        [
            *(_NAMES[ours["dataset"]], _SHOTS[ours["shots"]], f"{float(centroid['accuracy']):.1f}"),
            *(_accuracy(ours), f"{float(ours['lead']):+.2f} ± {float(ours['lead_ci95']):.2f}"),
            *(f"{float(ours[column]):.3f}" for column in ("ece", "nll")),
        ]
        for centroid, ours in zip(rows[::2], rows[1::2], strict=True)
    )
    return table(["Dataset", "Shots", "Nearest centroid, %", "Default, %", "Lead", "ECE", "NLL"], lines)


def _default() -> str:
    cells: dict[tuple[str, str], dict[str, Row]] = {}
    for row in reported("labelling-accuracy"):
        cells.setdefault((_NAMES[row["dataset"]], row["shots"]), {})[row["form"]] = row
    shown, lines, figures = ("default", "siglip", "siglip-names"), [], []
    for cell, rows in cells.items():
        accuracy = {form: float(row["accuracy"]) for form, row in rows.items()}
        best = max((form for form in rows if form not in shown), key=accuracy.__getitem__)
        figures.append([accuracy[form] for form in ("lda", best, *shown)])
        lda, head, *rest = (f"{each:.1f}" for each in figures[-1])
        lines.append([*cell, lda, f"{head} (`{best}`)", *rest])
    lines.append(["**Mean**", "", *(f"{statistics.mean(each):.1f}" for each in zip(*figures, strict=True))])
    return table(["Dataset", "Shots", "`lda`", "Best single head", "Default", "SigLIP", "With names"], lines)


def _validation() -> str:
    rows = reported("predict-val-dinov2-small")

    def mean(head: str, shots: str) -> str:
        found = (row for row in rows if row["head"].startswith(head) and row["shots"] == shots)
        return f"{statistics.mean(float(row['accuracy']) for row in found):.1f}"

    lines = ([label, *(mean(head, shots) for shots in _SHOTS)] for head, label in _HEADS.items())
    return table(["`method`", "1 shot", "5 shots", "Uneven"], lines)


def _confidence() -> str:
    cells: dict[str, dict[str, str]] = {}
    for row in reported("predict-confidence-dinov2-small"):
        pair = f"{float(row['confidence']):.0f} / {float(row['accuracy']):.0f}"
        cells.setdefault(_NAMES.get(row["dataset"], row["dataset"]), {})[f"{row['shots']} shots"] = pair
    return table(["", *next(iter(cells.values()))], ([name, *row.values()] for name, row in cells.items()))


def _safeguards() -> str:
    rows = reported("predict-safeguards-dinov2-small")
    lines = {
        "Mislabelled examples detected": ["wrong_label_named"],
        "Rightly labelled examples flagged": ["right_label_named"],
        "Unlabelled at `--threshold=0.8`: of a sixth class / of the five": [
            "unknown_below_0.8",
            "known_below_0.8",
        ],
        "Unlabelled at `--threshold=0.9`": ["unknown_below_0.9", "known_below_0.9"],
    }
    return table(
        ["", *(_NAMES[row["dataset"]] for row in rows)],
        ([label, *(" / ".join(row[key] for key in keys) for row in rows)] for label, keys in lines.items()),
    )


def _beside_the_paper() -> str:
    def cell(rows: list[Row], method: str, steps: str, dataset: str) -> str:
        columns = ("method", "test_steps", "dataset", "train_shots", "test_shots", "test_ways")
        wanted = (method, steps, dataset, "1", "1", "5")
        found = (_accuracy(row) for row in rows if tuple(row[column] for column in columns) == wanted)
        return next(found, MISSING)

    sides = (reported("paper"), published())
    lines = (
        [label, *(cell(rows, *key, dataset) for dataset in (MINI, FC100) for rows in sides)]
        for label, key in _PAPER_ROWS.items()
    )
    return table(["", _NAMES[MINI], "The paper", _NAMES[FC100], "The paper"], lines)


def _recipe() -> str:
    ours = [_accuracy(row) for row in reported("recipe-test")]
    [theirs] = (row for row in reported("published") if row["method"] == "meta_qda")
    rows = [["The recipe", *ours], ["MetaQDA, published", theirs["one_shot"], theirs["five_shot"]]]
    return table(["", "1 shot", "5 shots"], rows)


def _candidates() -> str:
    rows = reported("recipe")
    lines = (
        [f"`{one['run']}`", f"{int(one['train_steps']):,}", _accuracy(one), _accuracy(five)]
        for one, five in zip(rows[::2], rows[1::2], strict=True)
    )
    return table(["Candidate", "Steps", "1 shot", "5 shots"], lines)


def _learning_curves() -> Figure:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (method, name) in enumerate({"npmaml": "NP-MAML", "protonet": "ProtoNet"}.items()):
        lines = (ROOT / f"results/paper-run/paper/metrics/{method}-1shot.jsonl").read_text().splitlines()
        rows = list(map(json.loads, lines))
        for key, label, alpha in (("accuracy", "training", 0.3), ("val_accuracy", "validation", 1)):
            steps, values = zip(*((row["step"], 100 * row[key]) for row in rows if key in row), strict=True)
            axes.plot(steps, values, color=f"C{colour}", alpha=alpha, label=f"{name}, {label}")
    axes.set(xlabel="Step", ylabel="Accuracy, %")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


if __name__ == "__main__":
    _learning_curves().savefig(ROOT / "docs/paper-curves.png", dpi=100)
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
