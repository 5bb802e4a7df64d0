"""A frozen vision encoder feeds a frozen language model through a trained prefix, and it answers in words."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError, require_positive
from fewshot_jax.inner import InnerLoop
from fewshot_jax.inner.loop import Hyper, Problem
from fewshot_jax.learner import Embedding, Learner, Report, Shortened, Variables
from fewshot_jax.learners.composed import FirstStage
from fewshot_jax.learners.prompting import Rows, Scorer, fitted, joined, scrambled
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.language_model import LanguageModel
from fewshot_jax.nets.transformer import Block, Dense, Transformer, standardised
from fewshot_jax.targets import ABSENT_LOGIT, Classes, Names, Target
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples, Task

_EPSILON = 1e-6
_SCALE = 0.15  # Roughly that of the words' vectors.
_MOST_NAME_TOKENS = 16


class _Linear(nn.Module):
    length: int
    model: LanguageModel

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        """[n, d] -> [n, length, width]"""
        vectors = Dense(self.length * self.model.width, name="features")(standardised(features, _EPSILON))
        return _SCALE * vectors.reshape(len(features), self.length, -1)


class _Attending(_Linear):
    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        width = self.model.width
        learned = self.param("tokens", nn.initializers.normal(1.0), (self.length, width))
        picture = Dense(width, name="features")(standardised(features, _EPSILON))[:, None]
        tokens = jnp.concatenate(
            [jnp.broadcast_to(learned, (len(features), *learned.shape)), picture], axis=1
        )
        sizes = Transformer(width=width, depth=1, heads=self.model.heads, hidden=width, epsilon=_EPSILON)
        return _SCALE * Block(sizes, name="block")(tokens)[:, : self.length]


class Primed(NamedTuple):
    params: Tree
    memory: Shortened | None  # The demonstrations' keys and values.
    names: jax.Array
    present: jax.Array | None


@dataclasses.dataclass(frozen=True)
class Captioner(Learner):
    """A class's logit is the log-probability of its name after the picture's prefix.

    Attributes:
        vision, language: Pretrained networks, which nothing changes.
        prefix: How many vectors stand for a picture.
    """

    mapper: ClassVar[type[_Linear]]
    trains_on_embeddings = True
    vision: Backbone
    language: Backbone
    prefix: int

    def __post_init__(self) -> None:
        require_positive(self, "prefix")
        if not isinstance(self.language.architecture, LanguageModel):
            raise UserError("method.language_model is no causal language model: name one such as GPT-2.")
        if self.vision.architecture is None or isinstance(self.vision.architecture, LanguageModel):
            raise UserError(
                "This method needs a pretrained encoder: set model.backbone to one such as DINOv2."
            )

    @property
    def model(self) -> LanguageModel:
        """The language model's architecture."""
        return self.language.architecture

    @property
    def frozen_params(self) -> tuple[str, ...]:
        return (*self.vision.names, "language")

    @property
    def adapt_cost(self) -> int:
        return self.model.width * (1 + self.inner_steps)

    def target_for(self, target: Target) -> Target:
        return Names(self.model.definition, _MOST_NAME_TOKENS, " {}.") if type(target) is Classes else target

    def require_target(self, target: Target) -> None:
        require_kind(target, (Names,), "A captioner")

    def init(self, key: jax.Array, task: Task) -> Variables:
        self.require_target(task.support.target)
        vision, _, features = self.vision.init(key, task.support.inputs[:1])
        early, penult = self.language.init(key, jnp.ones((1, 1), jnp.int32))[0].values()
        mapper = self.mapper(self.prefix, self.model).init(key, features)["params"]
        return {"params": vision | {"language": early | penult, "mapper": mapper}}

    def split_embedding(self) -> tuple[Embedding, Self] | None:
        if not self.vision.components:
            return None
        return FirstStage(self.vision), dataclasses.replace(self, vision=self.vision.split(0)[0])

    def embedding_variables(self, variables: Variables) -> Variables:
        return {"params": self.vision.own(variables["params"])}

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Primed:
        assert support.names is not None
        params = self._params(variables)
        primed = Primed(params, None, support.names, support.target.present(support))
        return self._learn(primed, support.with_inputs(self._features(params, support.inputs)))

    def predict(self, adapted: Primed, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        scorer, starts = self._scorer(adapted.params, self._features(adapted.params, inputs))
        rows, ways = (
            joined(self._begun(adapted, starts), Rows.side_by_side(adapted.names)),
            len(adapted.names),
        )
        logits = rows.totals(scorer.log_probabilities(_past(adapted), rows, ways), ways)
        return logits if adapted.present is None else jnp.where(adapted.present, logits, ABSENT_LOGIT)

    def describe(self, adapted: Primed, inputs: jax.Array) -> jax.Array:
        """[n, as long as a name]: the tokens that it writes when it is offered no names."""
        scorer, starts = self._scorer(adapted.params, self._features(adapted.params, inputs))
        return scorer.continued(_past(adapted), self._begun(adapted, starts).tokens, adapted.names.shape[1])

    @abc.abstractmethod
    def _learn(self, primed: Primed, support: Examples) -> Primed:
        """The support set's inputs are features."""

    def _params(self, variables: Variables) -> Tree:
        params = variables["params"]
        return {name: jax.lax.stop_gradient(params[name]) for name in self.frozen_params} | {
            "mapper": params["mapper"]
        }

    def _features(self, params: Tree, inputs: jax.Array) -> jax.Array:
        return self.vision.apply(params, {}, inputs)

    def _scorer(self, params: Tree, features: jax.Array) -> tuple[Scorer, jax.Array]:
        """One that knows these pictures' prefixes, and the tokens [n, prefix] that stand for them."""
        vectors: Any = self.mapper(self.prefix, self.model).apply({"params": params["mapper"]}, features)
        tokens = self.model.vocabulary + 1 + jnp.arange(len(features) * self.prefix, dtype=jnp.int32)
        scorer = Scorer(self.model, params["language"], vectors.reshape(len(tokens), -1))
        return scorer, tokens.reshape(len(features), -1)

    def _begun(self, primed: Primed, starts: jax.Array) -> Rows:
        return joined(Rows.of([] if primed.memory else self.model.first_tokens), Rows.of(starts))

    def _caption_loss(self, primed: Primed, examples: Examples) -> jax.Array:
        """The cross-entropy of the names' tokens, given features."""
        scorer, starts = self._scorer(primed.params, examples.inputs)
        rows = joined(self._begun(primed, starts), Rows.of(primed.names[examples.targets], True, 1))
        scores = scorer.log_probabilities(_past(primed), rows, leaves=1)
        return -scores.mean(where=rows.scored & examples.kept[:, None])

    def _report(self, primed: Primed, examples: Examples) -> tuple[jax.Array, Report]:
        loss = self._caption_loss(
            primed, examples.with_inputs(self._features(primed.params, examples.inputs))
        )
        return loss, Report({"loss": loss}, {})


@dataclasses.dataclass(frozen=True)
class Frozen(Captioner):
    """Frozen (Tsimpoukelli et al., 2021): trained to caption single pictures, and prompted with several."""

    mapper, predictor_name = _Linear, "prompt"

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        assert task.support.names is not None
        return self._report(Primed(self._params(variables), None, task.support.names, None), task.pooled())

    def _learn(self, primed: Primed, support: Examples) -> Primed:
        scorer, starts = self._scorer(primed.params, support.inputs)
        rows = jnp.concatenate([starts, primed.names[support.targets]], axis=1)
        room = min(rows.size, self.model.context - rows.shape[1] - 1)
        tokens, dropped = fitted(rows, support, scrambled(support.inputs > 0), room)
        return primed._replace(memory=Shortened(scorer.remember(tokens), dropped))


@dataclasses.dataclass(frozen=True)
class MetaMapper(Captioner):
    """The meta-mapper (Najdenkoska et al., 2023): MAML on the block that makes the prefix."""

    mapper, predictor_name = _Attending, "mapper"
    inner: InnerLoop

    @property
    def inner_steps(self) -> int:
        return self.inner.steps

    def for_testing(self, predictor: str | None = None, steps: int | None = None) -> Learner:
        super().for_testing(predictor)
        return (
            self
            if steps is None
            else dataclasses.replace(self, inner=dataclasses.replace(self.inner, steps=steps))
        )

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        return self._report(self.adapt(variables, task.support, key), task.query)

    def _learn(self, primed: Primed, support: Examples) -> Primed:
        def with_mapper(own: Primed, mapper: Tree) -> Primed:
            return own._replace(params=own.params | {"mapper": mapper})

        def loss(
            mapper: Tree, hyper: Any, context: tuple[Primed, Examples], index: Any
        ) -> tuple[jax.Array, None]:
            return self._caption_loss(with_mapper(context[0], mapper), context[1]), None

        if not self.inner.steps:
            return primed
        problem = Problem(primed.params["mapper"], Hyper({}, {}), (primed, support), loss)
        return with_mapper(primed, self.inner.meta_gradient.descend(self.inner, problem).weights)


def _past(primed: Primed) -> Any:
    return primed.memory and primed.memory.kept
