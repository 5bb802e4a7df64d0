"""The classifier, with scikit-learn's interface."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fewshot_jax import heads
from fewshot_jax.batched import Batched
from fewshot_jax.calibrated import Calibrated, HeldOut, Scaled
from fewshot_jax.classifier import pictures, saved
from fewshot_jax.classifier.embedder import Embedder, stacked
from fewshot_jax.classifier.review import review
from fewshot_jax.data.arrays import one_per_example
from fewshot_jax.errors import UserError
from fewshot_jax.learner import Embedding, Variables
from fewshot_jax.model import DEFAULT, Model
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.parallel import Parallel
from fewshot_jax.solution import convergence
from fewshot_jax.task import Examples, Task, to_float

logger = logging.getLogger(__name__)

MAX_SUPPORT = 2000


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classifies images from a few examples of each class. Images are paths, PIL images or arrays.

    Args:
        model: A Hugging Face name, a folder of weights, a shipped model, a workdir or a `Model`.
        method: One of `model.METHODS`. By default a workdir uses its own, and a pretrained network `lda`.
        threshold: `predict` gives `unlabelled` for an image whose confidence is below this.
        cache: Whether to keep embeddings on disk.
        backbone: The `FILE.py:NAME` of a workdir that was trained on your own module.
        unlabelled: By default "" among strings. Among numbers it is -1, or less than any class.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        n_examples_: The number of support images. Copies within a class count once.
        held_out_hits_: For each support image that shares its class, whether it is labelled rightly when
            left out. Their mean estimates the accuracy.
        folds_: In how many turns they were left out. With as many as there are images, it was one at a time.
        suspects_: The support images that look mislabelled, the likeliest first.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = DEFAULT,
        method: str | None = None,
        threshold: float = 0.0,
        cache: bool = True,
        backbone: str | None = None,
        unlabelled: Any = "auto",
    ) -> None:
        self.model, self.method, self.backbone = model, method, backbone
        self.threshold, self.unlabelled, self.cache = threshold, unlabelled, cache

    def fit(self, X: Any, y: ArrayLike) -> Self:
        images = pictures.as_list(X)
        classes, targets = _encode(one_per_example(y, "labels", len(images)))
        if not 0 <= self.threshold <= 1:
            raise UserError(f"The threshold is {self.threshold}, but must be from 0 to 1.")
        model = (
            self.model if isinstance(self.model, Model) else Model.load(self.model, backbone=self.backbone)
        )
        digests, bits = zip(*pictures.survey(images), strict=True)
        preprocessing = model.preprocessing.with_bits(max(bits))
        model = _able_to_tell(
            dataclasses.replace(model, encoding=preprocessing).using(self.method), len(classes)
        )
        embedding, learner = _stages(model)
        embedder = Embedder(embedding, model.variables, preprocessing)

        inputs = embedder.all(images, "Examples", self.cache)
        rows = _without_copies(inputs, targets)
        support = Examples(inputs[rows], targets[rows], ways=len(classes))
        adapted, held_out = jax.device_get(_adapt(learner, model.variables, support))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(adapted)):
            raise UserError("This model's steps diverge on these examples: use the lda method.")
        if convergence(adapted).get("unconverged"):
            logger.warning("This method's solver did not converge on these examples: prefer the lda method.")
        self._keep(model, embedder, learner, adapted, classes)
        self._require_inductive(inputs[rows])
        self._examples = dict(zip(digests, targets.tolist(), strict=True))
        self.n_examples_, self.folds_ = len(rows), learner.folds(support)
        self.held_out_hits_, self.suspects_ = review(held_out, targets[rows], classes.tolist(), rows)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[images, classes]. An unreadable image is an error."""
        return stacked(list(self.stream_proba(X))).reshape(-1, len(self.classes_))

    def stream_proba(self, X: Any) -> Iterator[np.ndarray | UserError]:
        """Yields each image's probabilities in turn, or the reason why it cannot be read."""
        check_is_fitted(self)
        for window in self._embedder.windows(pictures.as_list(X), "Images", self.cache):
            readable = [each for each in window if isinstance(each, np.ndarray)]
            found = iter(self._probabilities(np.stack(readable)) if readable else ())
            yield from (each if isinstance(each, UserError) else next(found) for each in window)

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(axis=1)]
        if not self.threshold:
            return labels
        unlabelled = _unused_label(self.classes_) if self.unlabelled == "auto" else self.unlabelled
        is_text = {isinstance(each, str | bytes) for each in (unlabelled, self.classes_[0])}
        labels = labels.astype(object) if len(is_text) > 1 else labels
        return np.where(probabilities.max(axis=1) < self.threshold, np.array(unlabelled), labels)

    def example_labels(self, X: Any) -> list[Any]:
        """For each image, its given label if it is one of the examples, and otherwise None."""
        check_is_fitted(self)
        targets = map(self._examples.get, pictures.identities(pictures.as_list(X)))
        return [None if target is None else self.classes_.tolist()[target] for target in targets]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. Images that are examples count only if all are.

        An image below the threshold is right only if its label is `unlabelled`.
        """
        labels, y = self.predict(images := pictures.as_list(X)), np.asarray(y)
        if y.shape not in (labels.shape, (*labels.shape, 1)):
            raise UserError(
                f"The labels have shape {y.shape}: give one for each of the {len(labels)} images."
            )
        counted = np.array([label is None for label in self.example_labels(images)], bool)
        if 0 < counted.sum() < len(counted):
            logger.warning("%d of the images are examples, and are left out of the score.", (~counted).sum())
        weights = (1 if sample_weight is None else np.asarray(sample_weight)) * (counted | ~counted.any())
        return float(np.average(labels == y.ravel(), weights=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file that holds the backbone too, so it needs no support image and no download."""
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
            path, description | self._model.record(), (_embedding_variables(self._model), self._adapted)
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], cache: bool = False, backbone: str | None = None) -> Self:
        """Opens what `save` wrote, ready to predict. Without `cache`, it stores nothing of its queries."""
        description, arrays = saved.read(path)
        model, classes = Model.from_record(description, backbone), np.array(description["classes"])
        classes = np.strings.encode(classes, "latin-1") if description.get("classes_are_bytes") else classes
        shapes = jax.eval_shape(functools.partial(_blank, model, description["examples"], len(classes)))
        variables, adapted = saved.fill(shapes, arrays)
        model = dataclasses.replace(model, path=Path(description["name"]), variables=variables)
        embedding, learner = _stages(model)
        self = cls(description["name"], model.method, description["threshold"], cache, backbone)
        self.unlabelled, self._examples = (
            description.get("unlabelled"),
            description.get("example_classes", {}),
        )
        self._keep(model, Embedder(embedding, variables, model.preprocessing), learner, adapted, classes)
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
            model, (embedding, learner) = self._model, _stages(self._model)
            embedder = Embedder(embedding, model.variables, model.preprocessing)
            self._keep(model, embedder, learner, self._adapted, self.classes_)

    def _require_inductive(self, inputs: np.ndarray) -> None:
        alone, among_others = self._probabilities(inputs[:1])[0], self._probabilities(inputs[[0, -1]])[0]
        if not np.allclose(alone, among_others, atol=1e-4):
            raise UserError("This model lets one image's label depend on the others: use the lda method.")

    def _keep(
        self, model: Model, embedder: Embedder, learner: Calibrated, adapted: Scaled, classes: np.ndarray
    ) -> None:
        self._model, self._embedder, self._adapted, self.classes_ = model, embedder, adapted, classes
        self._probabilities = Batched(_Probabilities(learner), adapted, Parallel.create())


@dataclasses.dataclass(frozen=True)
class _Probabilities:
    learner: Calibrated

    def __call__(self, adapted: Scaled, inputs: jax.Array) -> jax.Array:
        return jax.nn.softmax(self.learner.predict(adapted, inputs))


@functools.partial(jax.jit, static_argnums=0)
def _adapt(learner: Calibrated, variables: Variables, support: Examples) -> tuple[Scaled, HeldOut | None]:
    return learner.adapt_and_judge(
        variables, support.with_inputs(to_float(support.inputs)), jax.random.key(0)
    )


def _encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each label's index among them."""
    if len({isinstance(label, str) for label in labels.tolist()}) > 1:
        raise UserError("The labels mix text and numbers: give only one kind.")
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise UserError(f"The support set has {len(classes)} class: give examples of at least two.")
    if len(labels) > MAX_SUPPORT:
        raise UserError(f"The support set has {len(labels)} images: give at most {MAX_SUPPORT}.")
    return classes, targets.astype(np.int32)


def _unused_label(classes: np.ndarray) -> Any:
    if isinstance(first := classes.tolist()[0], str | bytes):
        return first[:0]
    return int(min(0, first)) - 1


def _without_copies(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The first row of each picture in each class. A copy that stayed would vouch for its original."""
    first: dict[tuple[int, bytes], int] = {}
    for row, (each, target) in enumerate(zip(inputs, targets.tolist(), strict=True)):
        first.setdefault((target, pictures.digest(each)), row)
    return np.array(list(first.values()))


def _able_to_tell(model: Model, ways: int) -> Model:
    try:
        model.tester(ways)
    except UserError:
        logger.info("The linear head has too few outputs, so the nearest class by cosine answers.")
        return model.using(heads.Cosine.name)
    return model


def _stages(model: Model) -> tuple[Embedding | None, Calibrated]:
    """What runs once per image, if anything can, and the learner that follows. It is never transductive."""
    learner = model.calibrated(model.learner.for_testing().inductive())
    return learner.split_embedding() or (None, learner)


def _embedding_variables(model: Model) -> Variables:
    """The variables of the components that run once per image. What was adapted holds the others."""
    rest = _stages(model)[1].learner.backbone.names
    names = [name for name in model.learner.backbone.names if name not in rest]
    return {
        kind: {name: model.variables[kind].get(name, {}) for name in names} for kind in ("params", STATISTICS)
    }


def _blank(model: Model, examples: int, ways: int) -> tuple[Variables, Scaled]:
    """What `save` stores, for its shapes."""
    (embedding, learner), key = _stages(model), jax.random.key(0)
    images = jax.numpy.zeros((examples, *model.preprocessing.shape))
    support = Examples(images, jax.numpy.zeros(examples, np.int32), ways=ways)
    variables = model.learner.init(key, Task(support, support))
    support = support.with_inputs(embedding(variables, images) if embedding else images)
    adapted = learner.adapt_by_law(variables, support, key)
    return _embedding_variables(dataclasses.replace(model, variables=variables)), adapted
