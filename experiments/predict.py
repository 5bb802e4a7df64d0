"""Labels images, texts, clips or rows of numbers from a few examples of each class, or from their names.

fewshot predict --support=examples --images=unlabelled --output=labels.csv --report=labels.html
fewshot predict --classes=cat,dog --images=unlabelled --output=labels.csv
fewshot predict --support=examples.csv --texts=tickets.csv --output=labels.csv
fewshot predict --support=examples --audio=recordings --output=labels.csv
fewshot predict --support=examples.npz --inputs=new.npz --output=labels.csv
"""

import logging
from pathlib import Path

from absl import flags

from fewshot_jax.classifier import saved
from fewshot_jax.classifier.asking import MOST_ASKED, Questions
from fewshot_jax.classifier.fitted import Answer
from fewshot_jax.data.encoding import Items
from fewshot_jax.errors import UserError
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.runtime.paths import user_path

from . import outputs
from .labelling import classifier_flags, contact_sheet, folders
from .labelling.classifier_flags import CLASSIFIER, SUPPORT
from .labelling.findings import findings
from .labelling.rows import Row, Table, text
from .labelling.streaming import collect
from .outputs import output_path

flags.adopt_module_key_flags(classifier_flags)
IMAGES = flags.DEFINE_string(
    "images", None, "What to label: an image, a folder of them at any depth, or a table."
)
flags.DEFINE_alias("inputs", "images")
TEXTS = flags.DEFINE_string(
    "texts", None, "Texts to label: a CSV or JSON Lines table, lines of text, or a folder."
)
AUDIO = flags.DEFINE_string(
    "audio", None, "Clips to label: a file, a folder of them at any depth, or a table."
)
OUTPUT = flags.DEFINE_string("output", None, "The CSV file to write: path (or text), label, confidence.")
REPORT = flags.DEFINE_string(
    "report", None, "An HTML file to write, in which to check and correct the labels."
)
SORT = flags.DEFINE_string("sort", None, "A new folder to copy the files into, by class.")
SAVE = flags.DEFINE_string("save", None, "A .safetensors file to save the fitted classifier in.")
TOP = flags.DEFINE_integer("top", 0, "Add columns for so many of the likeliest classes.", 0)
NEAREST = flags.DEFINE_integer("nearest", 0, "Add columns for so many of the nearest examples.", 0)
ASK = flags.DEFINE_integer("ask", 0, "Mark so many inputs that are most worth labelling next.", 0, MOST_ASKED)

logger = logging.getLogger("experiments.predict")


def main(argv: list[str]) -> None:
    del argv
    given = {
        kind: flag.value for kind, flag in ((None, IMAGES), ("texts", TEXTS), ("clips", AUDIO)) if flag.value
    }
    if len(given) > 1:
        raise UserError("Give only one of --images, --texts and --audio.")
    kind, source = next(iter(given.items()), (None, None))
    only_saves = SAVE.value and not (source or OUTPUT.value or REPORT.value or SORT.value)
    if not classifier_flags.are_given() or not ((source and OUTPUT.value) or only_saves):
        raise UserError(
            "Give all three of --support (or --classes or --classifier), --images (or --texts, --audio or "
            "--inputs) and --output."
        )
    inputs = (SUPPORT.value, CLASSIFIER.value, source)
    output = OUTPUT.value and output_path(OUTPUT.value, "--output", outputs.LABELS, inputs)
    report = REPORT.value and output_path(REPORT.value, "--report", outputs.CONTACT_SHEET)
    save = SAVE.value and output_path(SAVE.value, "--save", outputs.CLASSIFIER, inputs)
    folder = SORT.value and folders.empty_folder(SORT.value, "--sort", inputs)
    tune_process(1)
    fitted, rule = classifier_flags.opened(source, kind)
    queries = fitted.reader.unlabelled(user_path(source)) if source else Items((), ())
    if report and not fitted.reader.most_previews:
        raise UserError(f"A report cannot show {fitted.reader.encoding.kind}: leave out --report.")
    if folder and not all(isinstance(item, str | Path) for item in queries.items):
        raise UserError("--sort cannot copy rows: leave it out.")

    fitted, examples = classifier_flags.with_support(fitted)
    rule.require_valid(fitted)
    said = findings(fitted) if SUPPORT.value or not CLASSIFIER.value else []
    said += (
        [f"Inputs with a novelty above {fitted.novelty_threshold:.4g} get no label."] if rule.unknown else []
    )
    for finding in said:
        logger.info("%s", finding)
    if save:
        saved.save(save, fitted, rule)
        logger.info("Saved the classifier as %s.", save)
    rows = _label(Table(fitted, rule, queries, examples, TOP.value, NEAREST.value), output) if output else []
    if report:
        contact_sheet.write(report, fitted, rows, said, queries, None if CLASSIFIER.value else examples)
        logger.info("Wrote %s.", report)
    if folder:
        folders.sort_into(folder, list(map(text, fitted.classes.tolist())), rows)


def _label(table: Table, output: Path) -> list[Row]:
    fitted, queries = table.fitted, table.queries
    questions = Questions(fitted, ASK.value) if ASK.value else None

    def row(index: int, answer: Answer | None) -> Row:
        if answer is None:
            return Row(queries.names[index])
        if questions:
            questions.offer(index, answer)
        return table.row(queries.names[index], answer)

    rows = collect(fitted.answers(queries.items, classifier_flags.uses_cache()), row, table.write, output)
    for rank, index in enumerate(questions.chosen() if questions else (), 1):
        rows[index].ask = rank
    table.write(output, rows)
    if asked := sum(bool(each.ask) for each in rows):
        logger.info("The column `ask` numbers the %d input(s) that are most worth labelling next.", asked)
    return rows


if __name__ == "__main__":
    run(main)
