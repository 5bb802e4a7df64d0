"""The classifier, with scikit-learn's interface."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fewshot_jax.classifier import labels, saved, tuning
from fewshot_jax.classifier.asking import Questions
from fewshot_jax.classifier.choice import open_model
from fewshot_jax.classifier.embedder import readable
from fewshot_jax.classifier.fitted import Answer, Fitted, Neighbour
from fewshot_jax.classifier.names import descriptions_of
from fewshot_jax.classifier.rule import Rule
from fewshot_jax.data.encoding import Reader
from fewshot_jax.errors import UserError
from fewshot_jax.model import Model

logger = logging.getLogger(__name__)


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classifies inputs from a few examples of each class, or from the classes' names.

    Inputs are images (paths, PIL images or arrays), texts (strings), clips (paths, or pairs of samples and
    their rate), or rows of features or signals.

    Args:
        model: A Hugging Face name, a folder of weights, a shipped model, a workdir or a `Model`. By default
            images get DINOv2-small, or SigLIP if there are `classes`, texts MiniLM, clips Whisper, and a
            feature matrix no network at all.
        method: One of `model.METHODS`, or your own as `FILE.py:NAME`. By default a workdir or a `Model` uses
            its own, and any other model `auto`.
        threshold: `predict` gives `unlabelled` for an input whose confidence is below this.
        cache: Whether to keep embeddings on disk.
        backbone: The `FILE.py:NAME` of a workdir that was trained on your own module.
        unlabelled: By default "" among strings. Among numbers it is -1, or less than any class.
        trust: The files of a workdir's own method or backbone.
        classes: The names of classes, which then need no examples, or a description for each label.
        names: Whether a model that reads text takes the examples' labels for their classes' names.
        tune: Whether a sentence encoder may take gradient steps on the examples, under `auto`.
        unknown: Whether `predict` gives `unlabelled` for an input whose `novelty` is above its threshold.
        size: The side that pictures are resized to, if not the model's own.
        precision: Of a pretrained transformer: `float32`, `bfloat16`, or `auto` for the quicker one here.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        n_examples_: The number of examples. Copies within a class count once.
        held_out_hits_: For each example that shares its class, whether it is labelled rightly when left out.
            Their mean estimates the accuracy. Like the next two, it is not saved.
        folds_: In how many turns they were left out. With as many as there are examples, one at a time.
        suspects_: The examples that look mislabelled, the likeliest first.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model | None = None,
        method: str | None = None,
        threshold: float = 0.0,
        cache: bool = True,
        backbone: str | None = None,
        unlabelled: Any = "auto",
        trust: str | Sequence[str] = (),
        *,
        classes: Sequence[str] | Mapping[Any, str] | None = None,
        names: bool = True,
        tune: bool = True,
        unknown: bool = False,
        size: int | None = None,
        precision: str = "auto",
    ) -> None:
        self.model, self.method, self.backbone, self.trust = model, method, backbone, trust
        self.threshold, self.unknown, self.unlabelled = threshold, unknown, unlabelled
        self.classes, self.names, self.tune = classes, names, tune
        self.size, self.precision, self.cache = size, precision, cache

    @property
    def reader(self) -> Reader:
        """What reads the fitted classifier's kind of input."""
        return self._fitted.reader

    @property
    def novelty_threshold_(self) -> float:
        """The `novelty` that about 1 in 20 inputs of the known classes exceed."""
        return self._fitted.novelty_threshold

    def fit(self, X: Any = (), y: Any = ()) -> Self:
        """Learns the classes of n inputs from their labels [n]. With `classes`, it needs neither.

        For several labels to an input, give a set of them for each, or a matrix [n, classes] of 0 and 1.
        """
        self._rule.require_valid()
        named, options = descriptions_of(self.classes), ("method", "size", "precision", "backbone", "trust")
        model = open_model(
            self.model, X, has_names=bool(named), **{key: getattr(self, key) for key in options}
        )
        if multilabel := labels.are_several(y):
            labels.require_every_column(y)
        return self._learn(Fitted(model, multilabel, named, self.names), X, y)

    def partial_fit(self, X: Any, y: Any, classes: ArrayLike | None = None) -> Self:
        """Adds examples, of new classes too, without needing the earlier ones. `classes` is not needed.

        An input that is an example already takes its new label.
        """
        return self._learn(self._fitted, X, y) if hasattr(self, "classes_") else self.fit(X, y)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each input, [inputs]. With several labels, bool [inputs, classes]."""
        return self._labels(self._answers(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """[inputs, classes]. An unreadable input is an error."""
        return self._stacked([each.probabilities for each in self._answers(X)], np.float32)

    def stream_proba(self, X: Any) -> Iterator[np.ndarray | UserError]:
        """Yields each input's probabilities [classes] in turn, or the reason why it cannot be read."""
        for each in self._fitted.answers(self.reader.items(X), self.cache):
            yield each if isinstance(each, UserError) else each.probabilities

    def top_k(self, X: Any, k: int = 3) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest labels and their probabilities, each [inputs, k], the likeliest first."""
        probabilities = self.predict_proba(X)
        order = np.argsort(-probabilities, axis=1, stable=True)[:, : _positive(k)]
        return self.classes_[order], np.take_along_axis(probabilities, order, axis=1)

    def transform(self, X: Any) -> np.ndarray:
        """The backbone's features, [inputs, width]."""
        if not self._fitted.decision.has_features:
            raise UserError(f"{self._fitted.model.method_name} has no backbone, and so no features.")
        features = [each.features for each in self._answers(X)]
        return np.array(features) if features or self._fitted.points is None else self._fitted.points[:0]

    def fit_transform(self, X: Any, y: Any) -> np.ndarray:
        """`fit`, and then `transform` of the examples."""
        return self.fit(X, y).transform(X)

    def nearest(self, X: Any, k: int = 3) -> list[list[Neighbour]]:
        """For each input, the `row`, `name`, `label` and `distance` of its nearest examples, in order."""
        return [self._fitted.nearest(each, _positive(k)) for each in self._answers(X)]

    def novelty(self, X: Any) -> np.ndarray:
        """Each input's distance from the nearest class, [inputs]."""
        self._fitted.require_novelty()
        return np.array([each.novelty for each in self._answers(X)])

    def ask(self, X: Any, n: int = 10) -> list[int]:
        """The places in `X` of the `n` inputs that are most worth labelling next. None is an example."""
        questions = Questions(self._fitted, n)
        for row, answer in enumerate(self._answers(X)):
            questions.offer(row, answer)
        return questions.chosen()

    def example_labels(self, X: Any) -> list[Any]:
        """For each input, its given label if it is one of the examples, and otherwise None."""
        answers = self._fitted.answers(self.reader.items(X), self.cache)
        given = (None if isinstance(each, UserError) else each.example for each in answers)
        return [None if each is None else self._fitted.label(each) for each in given]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. Inputs that are examples count only if all are.

        An input without a label is right only if its own is `unlabelled`. With several labels, all must be.
        """
        answers = [each._replace(features=np.zeros(0)) for each in self._answers(X)]
        if not answers:
            raise UserError("There are no inputs to score.")
        found, counted = self._labels(answers), np.array([each.example is None for each in answers])
        if self._fitted.multilabel:
            given = labels.per_example(y, len(found), True, self.classes_.tolist())
            hits = [
                set(self.classes_[row].tolist()) == set(own) for row, own in zip(found, given, strict=True)
            ]
        elif (y := np.asarray(y)).shape not in (found.shape, (*found.shape, 1)):
            raise UserError(f"The labels have shape {y.shape}: give one for each of the {len(found)} inputs.")
        elif {y.dtype.kind, self.classes_.dtype.kind} in ({"U", "i"}, {"U", "f"}):
            raise UserError("The labels and the classes mix text and numbers: give only one kind.")
        else:
            hits = found == y.ravel()
        if 0 < counted.sum() < len(counted):
            logger.warning("%d of the inputs are examples, and are left out of the score.", (~counted).sum())
        weights = (1 if sample_weight is None else np.asarray(sample_weight)) * (counted | ~counted.any())
        return float(np.average(hits, weights=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file that holds the backbone too, so it needs no example and no download."""
        saved.save(path, self._fitted, self._rule)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        cache: bool = False,
        backbone: str | None = None,
        trust: str | Sequence[str] = (),
    ) -> Self:
        """Opens what `save` wrote, ready to predict. Without `cache`, it stores nothing of its queries."""
        fitted, rule = saved.load(path, backbone, trust)
        self = cls(
            os.fspath(fitted.model.path), fitted.model.method, cache=cache, backbone=backbone, trust=trust
        )
        self.set_params(**rule._asdict(), classes=dict(fitted.named) or None, names=fitted.uses_names)
        self.set_params(
            size=fitted.model.encoding.columns().get("image_size"), precision=fitted.model.precision
        )
        return self._keep(fitted)

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._core

    @property
    def _rule(self) -> Rule:
        return Rule(self.threshold or 0, self.unknown, self.unlabelled)

    def _learn(self, earlier: Fitted, X: Any, y: Any) -> Self:
        items = earlier.reader.items(X)
        given = labels.per_example(y, len(items), earlier.multilabel, earlier.classes.tolist())
        learn = tuning.learn if self.tune else Fitted.learn
        self._rule.require_valid(fitted := learn(earlier, items, given, (), self.cache))
        self.held_out_hits_, suspects, self.folds_ = fitted.review
        self.suspects_ = list(suspects)
        return self._keep(fitted)

    def _keep(self, fitted: Fitted) -> Self:
        self._core, self.classes_, self.n_examples_ = fitted, fitted.classes, len(fitted.rows)
        return self

    def _labels(self, answers: Iterable[Answer]) -> np.ndarray:
        (rule := self._rule).require_valid(fitted := self._fitted)
        marks = self._stacked([rule.marks(fitted, each) for each in answers], bool)
        if fitted.multilabel:
            return marks
        found = self.classes_[marks.argmax(axis=1)]
        if not (rule.threshold or rule.unknown):
            return found
        unlabelled = labels.unused_label(self.classes_) if rule.unlabelled == "auto" else rule.unlabelled
        is_text = {isinstance(each, str | bytes) for each in (unlabelled, self.classes_[0])}
        found = found.astype(object) if len(is_text) > 1 else found
        return np.where(marks.any(axis=1), found, np.array(unlabelled))

    def _answers(self, X: Any) -> Iterator[Answer]:
        return readable(self._fitted.answers(self.reader.items(X), self.cache))

    def _stacked(self, rows: list[np.ndarray], dtype: type) -> np.ndarray:
        return np.array(rows, dtype).reshape(-1, len(self.classes_))


def _positive(k: int) -> int:
    if k < 1:
        raise UserError(f"k is {k}, but must be at least 1.")
    return k
