"""In-context classification (Brown et al., 2020), in MetaICL's format (Min et al., 2022)."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.learner import Learner, Report, Shortened, Variables
from fewshot_jax.learners.prompting import Rows, Scorer, fitted, joined, scrambled
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.language_model import LanguageModel
from fewshot_jax.runtime.parallel import largest_divisor
from fewshot_jax.targets import ABSENT_LOGIT, Choices, Classes, Names, Target
from fewshot_jax.targets.base import require_kind
from fewshot_jax.targets.words import MOST_OPTIONS, NEXT_OPTION
from fewshot_jax.task import Examples, Task

SCORINGS = ("direct", "channel", "calibrated")
_TOKENS_AT_ONCE = 1024
_WITHOUT_CONTENT = ("N/A", "", "[MASK]")  # Zhao et al. (2021) calibrate on these.


class _Questions(NamedTuple):
    """Texts [n, length], and their options as branches, which may be one row that all share."""

    texts: jax.Array
    options: Rows
    ways: int
    longest: int  # The most tokens of a text with one of its options.
    whole: int  # And with all of them.
    leaves: int = 0

    @classmethod
    def of(cls, inputs: jax.Array, names: jax.Array | None, window: int) -> _Questions:
        length = inputs.shape[1]
        if names is not None:
            options = Rows.side_by_side(names)
            return cls(inputs, options, len(names), length + names.shape[1], length + names.size, len(names))
        owners, tokens = jnp.cumsum(inputs == NEXT_OPTION, axis=1), inputs.clip(0)
        options = Rows.of(tokens * (owners > 0), True, owners)
        return cls(tokens * (owners == 0), options, MOST_OPTIONS, min(length, window), length)

    @property
    def counts(self) -> jax.Array:
        """[n or 1]: how many options each has."""
        return self.options.branches.max(axis=1)

    def option(self, numbers: jax.Array) -> jax.Array:
        """The tokens of each text's option of that number, [n] or []."""
        return self.options.tokens * (self.options.branches == numbers.reshape(-1, 1) + 1)


class Prompt(NamedTuple):
    params: Tree
    memory: Shortened  # The demonstrations' keys and values.
    names: jax.Array | None
    present: jax.Array | None
    bias: jax.Array | None = None  # [1, ways], if all queries share it


@dataclasses.dataclass(frozen=True)
class Prompted(Learner):
    """No weight adapts. Training maximises the likelihood of what `scoring` scores, which is MetaICL.

    Attributes:
        scoring: `direct` ranks the options by their tokens' mean log-probability after the text, and
            `calibrated` divides by what texts without content get. `channel` ranks them by the text's
            probability after each.
        context: The most tokens of demonstrations, if not all that the model has room for.
    """

    backbone: Backbone
    scoring: str = "channel"
    context: int = 0

    def __post_init__(self) -> None:
        require_choice("scoring", self.scoring, SCORINGS)
        if not isinstance(self.backbone.architecture, LanguageModel):
            raise UserError(
                "Prompts need a language model: set model.backbone to one such as openai-community/gpt2."
            )
        if not 0 <= self.context <= self._most_room:
            raise UserError(
                f"method.context is {self.context}, but this model has room for {self._most_room}."
            )

    @property
    def model(self) -> LanguageModel:
        """The backbone's architecture."""
        return self.backbone.architecture

    @property
    def predictor_name(self) -> str:
        return self.scoring

    @property
    def frozen_params(self) -> tuple[str, ...]:
        return self.backbone.frozen

    @property
    def adapt_cost(self) -> int:
        return self.model.width**2  # A token is one value, but costs far more than a pixel.

    def target_for(self, target: Target) -> Target:
        return Names(self.model.definition, self.model.window // 8) if type(target) is Classes else target

    def require_target(self, target: Target) -> None:
        require_kind(target, (Names, Choices), "A prompted language model")

    def require_ways(self, variables: Variables, ways: int) -> None:
        if ways > MOST_OPTIONS:
            raise UserError(f"A language model chooses among at most {MOST_OPTIONS} classes, not {ways}.")

    def for_testing(self, predictor: str | None = None, steps: int | None = None) -> Learner:
        if steps or predictor not in (None, *SCORINGS):
            raise UserError(f"A language model takes no steps, and answers by one of {', '.join(SCORINGS)}.")
        return dataclasses.replace(self, scoring=predictor or self.scoring)

    def init(self, key: jax.Array, task: Task) -> Variables:
        self.require_target(task.support.target)
        return {"params": self.backbone.init(key, task.support.inputs[:1, :1])[0]}

    def prompt(self, support: Examples) -> tuple[jax.Array, jax.Array]:
        """The demonstrations' tokens, but for the last, which starts each query, and how many are dropped."""
        questions = self._questions(support.inputs, support.names)
        pairs = self._pair(questions, questions.option(support.targets))
        rows = joined(pairs, Rows.of(self._separators[0][:-1])).tokens
        room = min(self.context or self._most_room, rows.size)
        tokens, dropped = fitted(rows, support, scrambled(rows), room)
        return tokens[1:], dropped

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Prompt:
        params = variables["params"]
        params, (tokens, dropped) = (
            jax.lax.stop_gradient(params["early"]) | params["penult"],
            self.prompt(support),
        )
        memory = Shortened(Scorer(self.model, params).remember(tokens), dropped)
        prompt = Prompt(params, memory, support.names, support.target.present(support))
        if self.scoring != "calibrated" or support.names is None:
            return prompt
        return prompt._replace(bias=self._bias(prompt, self._questions(support.inputs, support.names)))

    def predict(self, adapted: Prompt, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Some queries at a time, so that attention's memory stays bounded."""
        length = self._questions(inputs, adapted.names).whole
        size = largest_divisor(len(inputs), at_most=max(1, _TOKENS_AT_ONCE // length))
        batches = inputs.reshape(-1, size, inputs.shape[1])
        return jnp.concatenate(jax.lax.map(functools.partial(self._logits, adapted), batches))

    def loss(self, variables: Variables, task: Task, key: jax.Array) -> tuple[jax.Array, Report]:
        prompt, query = self.adapt(variables, task.support, key), task.query
        questions = self._questions(query.inputs, prompt.names)
        rows = self._pair(questions, questions.option(query.targets))
        loss = -(self._scores(prompt, rows).sum(axis=1) / rows.scored.sum(axis=1)).mean(where=query.mask)
        return loss, Report({"loss": loss, "dropped": prompt.memory.dropped.astype(loss.dtype)}, {})

    @property
    def _most_room(self) -> int:
        """A query may fill a window, and its label and separators a quarter of one."""
        return self.model.context - self.model.window * 5 // 4

    @property
    def _separators(self) -> tuple[list[int], list[int]]:
        """The tokens between examples, and those within one."""
        alone = len(self.model.tokens("x"))
        return self.model.tokens("x\n\n\nx")[alone:-1], self.model.tokens("x\nx")[alone:-1]

    def _questions(self, inputs: jax.Array, names: jax.Array | None) -> _Questions:
        return _Questions.of(inputs, names, self.model.window)

    def _pair(self, questions: _Questions, option: jax.Array) -> Rows:
        """Each text with one option. The second of them is scored."""
        between, within = self._separators
        first, second = (option, questions.texts) if self.scoring == "channel" else (questions.texts, option)
        pieces = Rows.of(between[-1:]), Rows.of(first), Rows.of(within, True), Rows.of(second, True)
        return joined(*pieces, length=1 + len(within) + questions.longest)

    def _scores(self, prompt: Prompt, rows: Rows, leaves: int = 0) -> jax.Array:
        return Scorer(self.model, prompt.params).log_probabilities(prompt.memory.kept, rows, leaves)

    def _logits(self, prompt: Prompt, inputs: jax.Array) -> jax.Array:
        questions = self._questions(inputs, prompt.names)
        logits = (self._channel if self.scoring == "channel" else self._direct)(prompt, questions)
        if self.scoring == "calibrated":
            logits -= self._bias(prompt, questions) if prompt.bias is None else prompt.bias
        return _allowed(logits, prompt, questions)

    def _direct(self, prompt: Prompt, questions: _Questions) -> jax.Array:
        between, within = self._separators
        pieces = Rows.of(between[-1:]), Rows.of(questions.texts), Rows.of(within, True), questions.options
        rows = joined(*pieces, length=1 + len(within) + questions.whole)
        scores = self._scores(prompt, rows, questions.leaves)
        return rows.totals(scores, questions.ways) / rows.totals(
            rows.scored.astype(scores.dtype), questions.ways
        )

    def _channel(self, prompt: Prompt, questions: _Questions) -> jax.Array:
        def add(number: jax.Array, logits: jax.Array) -> jax.Array:
            scores = self._scores(prompt, self._pair(questions, questions.option(number)))
            return logits.at[:, number].set(scores.sum(axis=1))

        blank = jnp.zeros((len(questions.texts), questions.ways), prompt.memory.kept[0].keys.dtype)
        return jax.lax.fori_loop(0, questions.counts.max(), add, blank)

    def _bias(self, prompt: Prompt, questions: _Questions) -> jax.Array:
        """The log of each option's mean probability after the texts without content."""
        tokens = list(map(self.model.tokens, _WITHOUT_CONTENT))
        length = max(map(len, tokens))
        texts = jnp.array([each + [0] * (length - len(each)) for each in tokens])
        blank = questions._replace(whole=length + questions.options.tokens.shape[1])
        logits = jax.lax.map(lambda text: self._direct(prompt, blank._replace(texts=text[None])), texts)
        return jax.nn.logsumexp(jax.nn.log_softmax(_allowed(logits, prompt, questions)), axis=0)


def _allowed(logits: jax.Array, prompt: Prompt, questions: _Questions) -> jax.Array:
    """The logits, with what is no option ruled out."""
    is_option = jnp.arange(questions.ways) < questions.counts[:, None]
    return jnp.where(is_option if prompt.present is None else prompt.present, logits, ABSENT_LOGIT)
