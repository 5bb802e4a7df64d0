"""The report: our figures beside the paper's, its claims, and the open questions."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

from fewshot_jax.workdir import Workdir

from ..report import MISSING, UNPAIRED, as_page, difference, interval, table
from . import design, figures
from .claims import CLAIMS, overall
from .questions import Entry, Question, questions
from .results import Results

_FIGURES = {
    "cka": (
        figures.cka_by_method,
        "Figure 1a. CKA of the queries' representations before and after adaptation",
    ),
    "cka_ways": (figures.cka_by_ways, "Figure 1b. The same over the number of ways, at 1 shot"),
    "tsne": (figures.tsne, "Figure 2. t-SNE of NP-MAML's query features in one 3-way 1-shot test task"),
}
_SAMPLES = {"../samples": (figures.samples, "Figure 3. Test images of both datasets, enlarged to one size")}


def write_report(results: Results) -> Path:
    """Writes Markdown with its figures, which holds no dataset images, and a page, which does."""
    root = Workdir(results.store.path / results.scale.label)
    folder, title = root.path / "markdown", f"The NP-MAML paper, at the scale `{results.scale.label}`"
    with root.locked():
        folder.mkdir(exist_ok=True)

        def drawn(wanted: dict[str, tuple]) -> Iterator[str]:
            for name, (draw, caption) in wanted.items():
                if figure := draw(results):
                    root.write(
                        f"markdown/{name}.png", functools.partial(figure.savefig, format="png", dpi=100)
                    )
                yield (
                    f"{caption}:\n\n![{caption}]({name}.png)"
                    if (folder / f"{name}.png").exists()
                    else f"{caption}: {MISSING}."
                )

        asked = (
            text for question in questions(results.scale).values() for text in _question(results, question)
        )
        sections = [
            f"# {title}",
            *_scale(results),
            *asked,
            *_claims(results),
            *_tables(results),
            "## Figures",
            *drawn(_FIGURES),
        ]
        page = as_page("\n\n".join([*sections, *drawn(_SAMPLES)]), title.replace("`", ""), folder)
        root.write("markdown/README.md", lambda path: path.write_text("\n\n".join(sections) + "\n", "utf-8"))
        root.write("report.html", lambda path: path.write_text(page, "utf-8"))
    return root.path / "report.html"


def _scale(results: Results) -> Iterator[str]:
    scale, config = results.scale, results.all_trials[0].config
    rows = [results.recorded(design.published_test(row)) for row in design.published()]
    seeds, devices = (sorted({str(row[column]) for row in rows if row}) for column in ("seeds", "device"))
    if scale.label != "paper":
        yield "**This is not the paper's scale. It shows trends, and gives no verdict on its claims.**"
    size = config.data.image_size or 84
    yield (
        f"Each run trains for {scale.steps:,} steps on {size}x{size} miniImageNet, with "
        f"{config.model.filters} filters and {scale.queries} queries per class. Its best checkpoint on "
        f"validation classes is tested on {scale.tasks:,} tasks of test classes or {scale.question_tasks:,} "
        "of validation classes, the same for every run. Figures are percentages, averaged over seeds, with "
        "95% intervals over tasks, which leave out the spread between seeds. Differences are paired, but "
        f"for those marked {UNPAIRED}: these use a run from another workdir, known only from the CSV "
        "files. Queries are normalised as a batch, which is transductive, unless a table says otherwise."
    )
    yield (
        f"Measured: {sum(map(bool, rows))} of the paper's {len(rows)} cells"
        + (f", with {' or '.join(seeds)} of its 3 seeds, on {' and '.join(devices)}." if seeds else ".")
    )


def _question(results: Results, question: Question) -> Iterator[str]:
    def shown(entry: Entry | None) -> str:
        if entry is None or entry.test == entry.baseline:
            return ""
        found = results.found(entry.test)
        return (
            interval(difference(found, results.found(entry.baseline)), True)
            if entry.baseline
            else interval(found)
        )

    if columns := list(dict.fromkeys(column for row in question.rows.values() for column in row)):
        yield f"## {question.title}"
        yield f"On validation classes. {question.explanation}"
        yield table(
            ["", *columns],
            ([name, *(shown(row.get(each)) for each in columns)] for name, row in question.rows.items()),
        )


def _claims(results: Results) -> Iterator[str]:
    scale, judged = results.scale, results.scale.label == "paper"
    tests = ((design.published_test(row), float(row["accuracy"])) for row in design.published())
    theirs = {(test.variant, test.cell(scale)): accuracy for test, accuracy in tests}
    yield "## The paper's claims"
    yield "Each is read as a range of differences, in points." + (
        " It holds if our interval lies inside the range, and fails if it lies outside." if judged else ""
    )
    for claim, checks in CLAIMS.items():
        rows, verdicts = [], []
        for check in checks:
            pair = (check.first, check.second)
            ours = difference(*(results.found(test, check.metric) for test in pair))
            first, second = (theirs.get((test.variant, test.cell(scale))) for test in pair)
            verdicts.append(check.verdict(ours))
            paper = "" if first is None or second is None else f"{first - second:+.1f}"
            rows.append(
                [check.label, _range(*check.asserted), paper, interval(ours, True), verdicts[-1]][
                    : 4 + judged
                ]
            )
        yield f"**{claim}**" + (f" Verdict: {overall(verdicts)}." if judged else "")
        yield table(["Difference", "Claimed", "Paper", "Ours", "Verdict"][: 4 + judged], rows)


def _range(low: float, high: float) -> str:
    return (
        f"above {low}"
        if high == float("inf")
        else f"below {high}"
        if low == -float("inf")
        else f"{low} to {high}"
    )


def _tables(results: Results) -> Iterator[str]:
    yield "## The paper's tables"
    yield (
        "Each cell has our accuracy and then, in brackets, the paper's. Two of its cells on CIFAR-FS look "
        "like copying slips: 10-way MAML in Table 5b, and 10-way NP-MAML with 0 steps in Table 5a."
    )
    for name, rows in itertools.groupby(design.published(), lambda row: row["table"]):
        cells: dict[str, dict[str, str]] = {}
        for row in rows:
            column = "{dataset}, {test_ways}-way, {train_shots} → {test_shots} shots".format(**row)
            ours = interval(results.found(design.published_test(row)))
            label = "{method}, {predictor}, {test_steps} steps".format(**row)
            cells.setdefault(label, {})[column] = (
                f"{ours} ({float(row['accuracy']):.1f} ± {float(row['ci95']):.1f})"
            )
        columns = list(dict.fromkeys(column for row in cells.values() for column in row))
        yield f"### Table {name}"
        yield table(
            ["", *columns],
            ([label, *(row.get(each, "") for each in columns)] for label, row in cells.items()),
        )
