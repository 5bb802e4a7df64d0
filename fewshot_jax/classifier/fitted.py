"""A fitted classifier. The commands use it, and `FewShotClassifier` adds scikit-learn's interface."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from fewshot_jax.classifier import choice
from fewshot_jax.classifier.decision import Decision, State
from fewshot_jax.classifier.embedder import Embedded, Embedder, Embeds
from fewshot_jax.classifier.labels import Labels, classes_of, membership
from fewshot_jax.classifier.names import NAMINGS, Names, Naming
from fewshot_jax.classifier.novelty import Novelty, Space
from fewshot_jax.classifier.review import Review, review
from fewshot_jax.classifier.support import Support
from fewshot_jax.data.encoding import Reader
from fewshot_jax.data.loading import reader_for
from fewshot_jax.data.names import spelt
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.batched import Batched
from fewshot_jax.heads import UNTRAINED
from fewshot_jax.learner import shortfalls
from fewshot_jax.learners.calibrated import HeldOut
from fewshot_jax.model import Model
from fewshot_jax.task import Examples

logger = logging.getLogger(__name__)


class Answer(NamedTuple):
    probabilities: np.ndarray  # [ways]
    novelty: float  # NaN if the classifier cannot tell.
    features: np.ndarray  # [d]
    identity: str  # What its content is known by.
    example: tuple[Any, ...] | None  # Its given labels, if the input is one of the examples.

    def doubt(self, multilabel: bool) -> float:
        """From 0, to 1 if two classes tie or, with several labels, if any class is at even odds."""
        if multilabel:
            return 1 - float(np.abs(2 * self.probabilities - 1).min())
        second, first = np.partition(self.probabilities, -2)[-2:]
        return 1 - float(first - second)


class Neighbour(NamedTuple):
    """An example near an input. `row` is its place among all that were given."""

    row: int
    name: str
    label: Any
    distance: float


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted(Embeds):
    """
    Attributes:
        named: Labels that are classes even without examples, and any descriptions of them.
        uses_names: Whether a model that reads text reads the examples' labels.
        rows: Of the support set, those that are no copies.
        points: [rows, d]: their features in the state's space.
    """

    model: Model
    multilabel: bool = False
    named: Mapping[Any, str] = dataclasses.field(default_factory=dict)
    uses_names: bool = True
    support: Support = dataclasses.field(default_factory=Support)
    classes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    state: State = dataclasses.field(default_factory=State)
    rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    points: np.ndarray | None = None
    review: Review = dataclasses.field(default_factory=Review)

    @property
    def reader(self) -> Reader:
        return reader_for(self.model.encoding)

    @functools.cached_property
    def embedder(self) -> Embedder:
        return Embedder.of(self.model)

    @functools.cached_property
    def decision(self) -> Decision:
        return Decision.of(self.model, self.multilabel)

    @property
    def can_grow(self) -> bool:
        """Whether the examples' embeddings are all that it needs to fit again."""
        return self.model.method in UNTRAINED and self.decision.has_fixed_features

    def learn(
        self, items: Sequence[Any], labels: Labels, names: Sequence[str] = (), cache: bool = True
    ) -> Self:
        """The classifier of its own examples and these. A message calls them by their `names`."""
        first = len(self.support.labels)
        names = names or [self.reader.name(item, first + index) for index, item in enumerate(items)]
        classes = self._classes_of([*self.support.labels, *labels])
        choice.require_size(self.model, first + len(items), len(classes))
        if not len(self.classes):
            self = self._for_examples(items, labels, names, classes)
        elif not self.can_grow or (self.support.embeddings is None and self.state.adapted is not None):
            raise UserError(
                "This classifier keeps no embeddings of its examples, so it cannot take more: fit it again "
                "on all of them. A pretrained network under auto or lda keeps them."
            )
        self._require_abilities(classes)
        added = Support.of(self.embedder, items, labels, names, cache)
        return self.fit(self.support.followed_by(added, self.multilabel))

    def answers(self, items: Sequence[Any], cache: bool = True) -> Iterator[Answer | UserError]:
        """Yields each item's answer in turn, or the reason why it cannot be read."""
        return self.embedder.map(self.decide, items, "Labelling", cache)

    def decide(self, inputs: Sequence[Embedded]) -> Iterator[Answer]:
        are_sequences = self.model.encoding.is_sequence and not self.decision.has_fixed_features
        outputs = self._decide.each([each.value for each in inputs], are_sequences)
        for each, (chances, novelty, features) in zip(inputs, outputs, strict=True):
            yield Answer(chances, float(novelty), features, each.identity, self.support.labels_of(each))

    def point(self, answer: Answer) -> np.ndarray:
        """[d]: where the input lies among `points`."""
        if self.points is None:
            raise UserError("This classifier has no features of its examples: fit it again with lda or auto.")
        return self.state.space.place(answer.features[None])[0]

    def nearest(self, answer: Answer, count: int) -> list[Neighbour]:
        point = self.point(answer)
        assert self.points is not None
        apart = (self._half_squares + point @ point / 2 - self.points @ point).clip(0)
        places = np.argpartition(apart, count)[:count] if count < len(apart) else np.arange(len(apart))
        found = sorted(zip(apart[places].tolist(), self.rows[places].tolist(), strict=True))
        return [
            Neighbour(row, self.support.names[row], self.label(self.support.labels[row]), distance)
            for distance, row in found
        ]

    def label(self, labels: tuple[Any, ...]) -> Any:
        """An example's labels as they were given: one, or in multi-label classification a tuple."""
        return labels if self.multilabel else labels[0]

    @property
    def novelty_threshold(self) -> float:
        return float(self.require_novelty().threshold)

    def require_novelty(self) -> Novelty:
        if self.state.novelty is None:
            raise UserError(
                "This classifier cannot tell what is unknown: fit it, with lda or auto, on examples of "
                "every class."
            )
        return self.state.novelty

    @functools.cached_property
    def _half_squares(self) -> np.ndarray:
        assert self.points is not None
        return np.square(self.points).sum(axis=1) / 2

    @functools.cached_property
    def _decide(self) -> Batched:
        stored = self.decision.encoding
        return Batched(self.decision, self.state, sized_as=stored if stored and stored.is_sequence else None)

    def _classes_of(self, labels: Labels) -> np.ndarray:
        shown, classes = classes_of(labels), classes_of([*labels, self.named])
        if self.multilabel and not len(shown):
            raise UserError("No example has a label: mark the classes of each.")
        if not self.multilabel and len(classes) < 2:
            what = "The support set has" if labels else "There is"
            raise UserError(f"{what} {len(classes)} class: give at least two.")
        return classes

    def _for_examples(
        self, items: Sequence[Any], labels: Labels, names: Sequence[str], classes: np.ndarray
    ) -> Self:
        if not items:
            return self
        model = dataclasses.replace(self.model, encoding=self.reader.for_examples(items, names))
        targets = membership(labels, classes).argmax(axis=1)
        return dataclasses.replace(self, model=choice.suited(model, items, targets, len(classes)))

    def _require_abilities(self, classes: np.ndarray) -> None:
        if self.multilabel and not self.can_grow:
            raise UserError("Several labels for an input need a pretrained network, under auto or lda.")
        if self.named and (kind := self.model.encoding.kind) not in NAMINGS:
            raise UserError(f"{kind.capitalize()} cannot be labelled by name: give examples of every class.")
        if self.named and (self.multilabel or not self._reads_text):
            raise UserError(
                f"Classes by name need one label for each input, and a model that reads text, such as "
                f"{choice.DEFAULT_FOR_NAMES} or a sentence encoder, under auto or lda."
            )
        if self.named and (mute := [each for each in classes.tolist() if not self.captions(each)]):
            raise UserError(
                f"The class {mute[0]!r} has no name that the model can read: describe it in words."
            )

    @property
    def _reads_text(self) -> bool:
        return bool(self.model.network and self.model.network.reads_text and self.can_grow)

    @property
    def _naming(self) -> Naming:
        return NAMINGS[self.model.encoding.kind]

    def captions(self, label: Any) -> tuple[str, ...]:
        return self._naming.captions(label, self.named.get(label, ""))

    def _text_vectors(self, classes: np.ndarray) -> np.ndarray | None:
        is_wanted = self.named or (self.uses_names and not self.multilabel)
        if not (is_wanted and self._reads_text):
            return None
        if not all(captions := list(map(self.captions, classes.tolist()))):
            return None
        earlier = self.state.names.vectors if self.state.names else ()
        vectors = dict(zip(map(self.captions, self.classes.tolist()), earlier, strict=False))
        if new := sorted(set(captions) - vectors.keys()):
            vectors |= dict(zip(new, self._naming.embed(self.model, self.embedder, new), strict=True))
        return np.array([vectors[each] for each in captions], np.float32)

    def fit(self, support: Support) -> Self:
        """The classifier of these embedded examples alone."""
        classes, rows = self._classes_of(support.labels), support.distinct_rows()
        vectors = self._text_vectors(classes)
        fitted = self.replacing(support=support, classes=classes, rows=rows)
        if vectors is None or len(classes_of(support.labels)) > 1:
            return fitted._by_examples(vectors)
        features = vectors[:0] if support.embeddings is None else support.embeddings[rows, : len(vectors.T)]
        state = State(names=Names.alone(vectors))
        return fitted.replacing(state=state, points=state.space.place(features), review=Review())

    def _by_examples(self, vectors: np.ndarray | None) -> Self:
        support, classes, rows = self.support, self.classes, self.rows
        assert support.embeddings is not None
        marks = membership([support.labels[row] for row in rows], classes)
        own, shown = marks[:, (present := marks.any(axis=0))], classes[present].tolist()
        if self.multilabel and own.all(axis=0).any():
            raise UserError(f"Every example is {shown[own.all(axis=0).argmax()]!r}: add some that are not.")
        targets = own if self.multilabel else own.argmax(axis=1).astype(np.int32)
        spellings = spelt(self.model.target, shown)
        examples = Examples(support.embeddings[rows], targets, ways=len(shown), names=spellings)  # type: ignore[arg-type]
        adapted, held_out, features = jax.device_get(self.decision.adapt(self.model.variables, examples))
        _require_solved(adapted)

        state, points = State(adapted), None
        if self.decision.has_features:
            space = Space() if self.model.learner.backbone.components else Space.of_columns(features)
            points = space.place(features)
            state = State(adapted, None, space, Novelty.of(space, points, own) if present.all() else None)
            if vectors is not None:
                names, held_out = Names.with_examples(self._naming, vectors, points, marks, held_out)
                state = state._replace(names=names)
        if tuning := self.state.tuning:  # The examples that the network has seen can judge nothing.
            novelty = state.novelty and state.novelty._replace(threshold=tuning.novelty_threshold)
            state = state._replace(tuning=tuning, novelty=novelty)
            held_out = held_out and HeldOut(
                tuning.factor * held_out.logits, held_out.judged & (rows >= tuning.examples)
            )
        fitted = self.replacing(
            support=support if self.can_grow else dataclasses.replace(support, embeddings=None),
            state=state,
            points=points,
            review=review(held_out, targets, shown, rows, self.decision.learner.folds(examples)),
        )
        if not self.can_grow:
            fitted._require_inductive(examples.inputs)
        return fitted

    def _require_inductive(self, inputs: Any) -> None:
        alone, among_others = (self._decide(inputs[rows])[0][0] for rows in ([0], [0, -1]))
        if not np.allclose(alone, among_others, atol=1e-4):
            raise UserError("This model lets one input's label depend on the others: use the lda method.")


def _require_solved(adapted: Any) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(adapted)):
        raise UserError("This model's steps diverge on these examples: use the lda method.")
    if dropped := (found := shortfalls(adapted)).get("dropped"):
        logger.warning(
            "%d of the examples do not fit this model's context, and are dropped, evenly by class.", dropped
        )
    if found.get("unconverged"):
        logger.warning("This method's solver did not converge on these examples: prefer the lda method.")
