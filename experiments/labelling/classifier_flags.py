"""The flags with which `predict` and `score` get a classifier."""

from pathlib import Path

from absl import flags

from fewshot_jax.classifier import saved, tuning
from fewshot_jax.classifier.choice import open_model
from fewshot_jax.classifier.fitted import Fitted
from fewshot_jax.classifier.labels import Labels
from fewshot_jax.classifier.names import descriptions_of
from fewshot_jax.classifier.rule import Rule
from fewshot_jax.data.class_split import require_distinct_spellings
from fewshot_jax.data.encoding import Items
from fewshot_jax.data.files.delimited import BETWEEN_LABELS
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path

from .. import model_flags
from . import network_flags
from .rows import text

SUPPORT = flags.DEFINE_string(
    "support", None, "The labelled examples: a folder for each class, a table or an .npz file."
)
CLASSES = flags.DEFINE_list("classes", [], "The classes' names. They need no examples.")
CLASSIFIER = flags.DEFINE_string(
    "classifier", None, "A saved classifier. With --support, it takes those too."
)
MULTILABEL = flags.DEFINE_bool(
    "multilabel", False, f"An input has any number of labels. A table joins them with {BETWEEN_LABELS}."
)
NAMES = flags.DEFINE_bool("names", True, "A model that reads text takes the examples' labels for names.")
TUNE = flags.DEFINE_bool("tune", True, "A sentence encoder may take gradient steps on the examples.")
THRESHOLD = flags.DEFINE_float("threshold", None, "Inputs with a lower confidence get no label.", 0, 1)
UNKNOWN = flags.DEFINE_bool("unknown", None, "Inputs that are far from every class get no label.")
CACHE = flags.DEFINE_bool(
    "cache", None, "Keep embeddings on disk, so that the next run is quick. On, but for a saved classifier."
)
flags.adopt_module_key_flags(network_flags)
flags.adopt_module_key_flags(model_flags)

_FIXED_BY_SAVING = ("model", "method", "size", "precision", "classes", "multilabel", "names")


def are_given() -> bool:
    return bool(SUPPORT.value or CLASSIFIER.value or CLASSES.value)


def opened(inputs: str | None, kind: str | None = None) -> tuple[Fitted, Rule]:
    """The saved classifier, or one that has yet to learn, for the `inputs` at a path, of any known `kind`."""
    backbone, trust = model_flags.BACKBONE.value, model_flags.trusted()
    if CLASSIFIER.value:
        if given := [name for name in _FIXED_BY_SAVING if flags.FLAGS[name].present]:
            raise UserError(f"A saved classifier has its own model and method: leave out --{given[0]}.")
        fitted, rule = saved.load(CLASSIFIER.value, backbone, trust)
    else:
        named = descriptions_of([name for each in CLASSES.value if (name := each.strip())])
        model = open_model(
            network_flags.MODEL.value,
            (examples := SUPPORT.value or inputs) and user_path(examples),
            kind=kind,
            has_names=bool(named),
            method=model_flags.METHOD.value,
            size=network_flags.SIZE.value,
            precision=network_flags.PRECISION.value,
            backbone=backbone,
            trust=trust,
        )
        fitted, rule = Fitted(model, MULTILABEL.value, named, NAMES.value), Rule()
    if kind not in (None, takes := fitted.model.encoding.kind):
        raise UserError(
            f"{fitted.model.path} takes {takes}, not {kind}: name another model, or other inputs."
        )
    rule = rule if THRESHOLD.value is None else rule._replace(threshold=THRESHOLD.value)
    return fitted, rule if UNKNOWN.value is None else rule._replace(unknown=UNKNOWN.value)


def with_support(fitted: Fitted) -> tuple[Fitted, Items]:
    """The classifier once it has learned from `--support` and `--classes`, and those examples."""
    if not SUPPORT.value:
        return fitted if CLASSIFIER.value else fitted.learn([], []), Items((), ())
    support, labels = labelled(fitted, user_path(SUPPORT.value))
    learn = tuning.learn if TUNE.value else Fitted.learn
    return learn(fitted, support.items, labels, support.names, uses_cache()), support


def labelled(fitted: Fitted, path: Path) -> tuple[Items, Labels]:
    """A label that spells one of the classifier's classes is that class, even if that is a number."""
    found = fitted.reader.labelled(path, fitted.multilabel)
    classes = {text(each): each for each in fitted.classes.tolist()}
    cells = (
        map(str.strip, each.split(BETWEEN_LABELS)) if fitted.multilabel else [each] for each in found.labels
    )
    labels = [tuple(classes.get(x, x) for x in cell if x) for cell in cells]
    known = dict.fromkeys(map(text, [*classes, *fitted.named]), "of the classifier")
    if known and (new := sorted({text(label) for each in labels for label in each} - known.keys())):
        require_distinct_spellings(known | dict.fromkeys(new, str(path)))
    return found, labels


def uses_cache() -> bool:
    return not CLASSIFIER.value if CACHE.value is None else CACHE.value
