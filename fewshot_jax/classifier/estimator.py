"""The classifier, with scikit-learn's interface."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fewshot_jax.classifier import saved, support
from fewshot_jax.classifier.embedder import Embedder, stacked
from fewshot_jax.classifier.review import review
from fewshot_jax.data import Encoding
from fewshot_jax.data.columns import one_per_example
from fewshot_jax.data.encoding import Reader
from fewshot_jax.data.loading import reader_for
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.batched import Batched
from fewshot_jax.learner import Embedding, Variables, convergence
from fewshot_jax.learners.calibrated import Calibrated, HeldOut, Scaled
from fewshot_jax.model import DEFAULT, Model
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples

logger = logging.getLogger(__name__)


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classifies inputs from a few examples of each class.

    Inputs are of the model's kind: images as paths, PIL images or arrays, or else vectors or signals.

    Args:
        model: A Hugging Face name, a folder of weights, a shipped model, a workdir or a `Model`.
        method: One of `model.METHODS`, or your own as `FILE.py:NAME`. By default a workdir uses its own, and
            a pretrained network `lda`.
        threshold: `predict` gives `unlabelled` for an input whose confidence is below this.
        cache: Whether to keep embeddings on disk.
        backbone: The `FILE.py:NAME` of a workdir that was trained on your own module.
        unlabelled: By default "" among strings. Among numbers it is -1, or less than any class.
        trust: The files of a workdir's own method or backbone.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        n_examples_: The number of examples. Copies within a class count once.
        held_out_hits_: For each example that shares its class, whether it is labelled rightly when left out.
            Their mean estimates the accuracy.
        folds_: In how many turns they were left out. With as many as there are examples, one at a time.
        suspects_: The examples that look mislabelled, the likeliest first.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = DEFAULT,
        method: str | None = None,
        threshold: float = 0.0,
        cache: bool = True,
        backbone: str | None = None,
        unlabelled: Any = "auto",
        trust: str | Sequence[str] = (),
    ) -> None:
        self.model, self.method, self.backbone, self.trust = model, method, backbone, trust
        self.threshold, self.unlabelled, self.cache = threshold, unlabelled, cache

    @property
    def reader(self) -> Reader:
        """What reads the fitted classifier's kind of input."""
        check_is_fitted(self)
        return self._embedder.reader

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Learns the classes of n inputs from their labels [n]."""
        if not 0 <= self.threshold <= 1:
            raise UserError(f"The threshold is {self.threshold}, but must be from 0 to 1.")
        model = self.model
        if not isinstance(model, Model):
            trust = [self.trust] if isinstance(self.trust, str) else self.trust
            model = Model.load(model, backbone=self.backbone, trust=[*trust, self.method or ""])
        require_kind(model.target, Calibrated.targets, f"A classifier on {model.path}")
        items = (reader := reader_for(model.encoding)).items(X)
        classes, targets = support.encode_labels(one_per_example(y, "labels", len(items)))
        names = [reader.name(item, index) for index, item in enumerate(items)]
        encoding = reader.for_examples(
            (reader.read(*each), each[1]) for each in zip(items, names, strict=True)
        )
        model = dataclasses.replace(model, encoding=encoding).using(self.method)
        model = support.suited(model, items, targets, len(classes))
        embedding, learner = _stages(model)
        embedder = Embedder.of(model)

        inputs = embedder.all(items, "Examples", self.cache)
        rows = support.without_copies(inputs, targets)
        examples = Examples(inputs[rows], targets[rows], ways=len(classes))
        adapted, held_out = jax.device_get(
            _adapt(learner, None if embedding else encoding, model.variables, examples)
        )
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(adapted)):
            raise UserError("This model's steps diverge on these examples: use the lda method.")
        if convergence(adapted).get("unconverged"):
            logger.warning("This method's solver did not converge on these examples: prefer the lda method.")
        self._keep(model, adapted, classes, embedder)
        self._require_inductive(inputs[rows])
        self._examples = dict(zip(self._identities(items), targets.tolist(), strict=True))
        self.n_examples_, self.folds_ = len(rows), learner.folds(examples)
        self.held_out_hits_, self.suspects_ = review(held_out, targets[rows], classes.tolist(), rows)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[inputs, classes]. An unreadable input is an error."""
        return stacked(list(self.stream_proba(X))).reshape(-1, len(self.classes_))

    def stream_proba(self, X: Any) -> Iterator[np.ndarray | UserError]:
        """Yields each input's probabilities [classes] in turn, or the reason why it cannot be read."""
        items = self.reader.items(X)
        for window in self._embedder.windows(items, "Labelling", self.cache):
            readable = [each for each in window if isinstance(each, np.ndarray)]
            found = iter(self._probabilities(np.stack(readable)) if readable else ())
            yield from (each if isinstance(each, UserError) else next(found) for each in window)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each input, [inputs]."""
        probabilities = self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(axis=1)]
        if not self.threshold:
            return labels
        unlabelled = support.unused_label(self.classes_) if self.unlabelled == "auto" else self.unlabelled
        is_text = {isinstance(each, str | bytes) for each in (unlabelled, self.classes_[0])}
        labels = labels.astype(object) if len(is_text) > 1 else labels
        return np.where(probabilities.max(axis=1) < self.threshold, np.array(unlabelled), labels)

    def example_labels(self, X: Any) -> list[Any]:
        """For each input, its given label if it is one of the examples, and otherwise None."""
        items = self.reader.items(X)
        targets = map(self._examples.get, self._identities(items))
        return [None if target is None else self.classes_.tolist()[target] for target in targets]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. Inputs that are examples count only if all are.

        An input below the threshold is right only if its label is `unlabelled`.
        """
        labels, y = self.predict(items := self.reader.items(X)), np.asarray(y)
        if y.shape not in (labels.shape, (*labels.shape, 1)):
            raise UserError(
                f"The labels have shape {y.shape}: give one for each of the {len(labels)} inputs."
            )
        counted = np.array([label is None for label in self.example_labels(items)], bool)
        if 0 < counted.sum() < len(counted):
            logger.warning("%d of the inputs are examples, and are left out of the score.", (~counted).sum())
        weights = (1 if sample_weight is None else np.asarray(sample_weight)) * (counted | ~counted.any())
        return float(np.average(labels == y.ravel(), weights=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file that holds the backbone too, so it needs no example and no download."""
        check_is_fitted(self)
        classes = self.classes_.tolist()
        are_bytes = isinstance(classes[0], bytes)
        description = {
            "classes": [each.decode("latin-1") for each in classes] if are_bytes else classes,
            "classes_are_bytes": are_bytes,
            "threshold": float(self.threshold),
            "unlabelled": np.asarray(self.unlabelled).tolist(),
            "examples": self.n_examples_,
            "example_classes": self._examples,
        }
        saved.write(
            path,
            description | self._model.record(),
            (_calibrated(self._model).embedding_variables(self._model.variables), self._adapted),
        )

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        cache: bool = False,
        backbone: str | None = None,
        trust: str | Sequence[str] = (),
    ) -> Self:
        """Opens what `save` wrote, ready to predict. Without `cache`, it stores nothing of its queries."""
        description, arrays = saved.read(path)
        model, classes = Model.from_record(description, backbone, trust), np.array(description["classes"])
        classes = np.strings.encode(classes, "latin-1") if description.get("classes_are_bytes") else classes
        shapes = jax.eval_shape(functools.partial(_blank, model, description["examples"], len(classes)))
        variables, adapted = saved.fill(shapes, arrays)
        model = dataclasses.replace(model, path=Path(description["name"]), variables=variables)
        self = cls(description["name"], model.method, description["threshold"], cache, backbone, trust=trust)
        self.unlabelled, self._examples = (
            description.get("unlabelled"),
            description.get("example_classes", {}),
        )
        self._keep(model, adapted, classes)
        self.n_examples_ = description["examples"]
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Devices cannot be pickled, so what is placed on them is made again."""
        return {
            name: value for name, value in vars(self).items() if name not in ("_embedder", "_probabilities")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_model" in state:
            self._keep(self._model, self._adapted, self.classes_)

    def _identities(self, items: Sequence[Any]) -> Iterator[str]:
        """What each item's content is known by. It is empty for one that cannot be read."""
        for item in items:
            try:
                yield self.reader.digest(self.reader.read(item, ""))[:8].hex()
            except UserError:
                yield ""

    def _require_inductive(self, inputs: np.ndarray) -> None:
        alone, among_others = self._probabilities(inputs[:1])[0], self._probabilities(inputs[[0, -1]])[0]
        if not np.allclose(alone, among_others, atol=1e-4):
            raise UserError("This model lets one input's label depend on the others: use the lda method.")

    def _keep(
        self, model: Model, adapted: Scaled, classes: np.ndarray, embedder: Embedder | None = None
    ) -> None:
        embedding, learner = _stages(model)
        self._model, self._adapted, self.classes_ = model, adapted, classes
        self._embedder = embedder or Embedder.of(model)
        encoding = None if embedding else model.encoding
        self._probabilities = Batched(_Probabilities(learner), adapted, encoding=encoding)


@dataclasses.dataclass(frozen=True)
class _Probabilities:
    learner: Calibrated

    def __call__(self, adapted: Scaled, inputs: jax.Array) -> jax.Array:
        return jax.nn.softmax(self.learner.predict(adapted, inputs))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _adapt(
    learner: Calibrated, encoding: Encoding | None, variables: Variables, examples: Examples
) -> tuple[Scaled, HeldOut | None]:
    examples = examples.with_inputs(encoding.to_float(examples.inputs)) if encoding else examples
    return learner.adapt_and_judge(variables, examples, jax.random.key(0))


def _calibrated(model: Model) -> Calibrated:
    """It is never transductive."""
    return model.calibrated(model.learner.for_testing().inductive())


def _stages(model: Model) -> tuple[Embedding | None, Calibrated]:
    """What runs once per input, if anything can, and the learner that follows."""
    return _calibrated(model).split_embedding() or (None, _calibrated(model))


def _blank(model: Model, count: int, ways: int) -> tuple[Variables, Scaled]:
    """What `save` stores, for its shapes."""
    (embedding, learner), key, task = _stages(model), jax.random.key(0), model.blank_task(count, ways)
    variables = model.learner.init(key, task)
    examples = (
        task.support.with_inputs(embedding(variables, task.support.inputs)) if embedding else task.support
    )
    return _calibrated(model).embedding_variables(variables), learner.adapt_by_prior(variables, examples, key)
