"""Rescales a learner's logits, from its support set alone, so that confidence matches accuracy."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from fewshot_jax.heads.prototypes import unit
from fewshot_jax.heads.selected import log_likelihood
from fewshot_jax.learner import Embedding, Learner, Variables, Wrapper
from fewshot_jax.learners.composed import Composed
from fewshot_jax.targets import Classes
from fewshot_jax.task import Examples

_FEWEST_FOLDS = 3
_MOST_JUDGED = 2000  # So many held-out examples fix one factor well enough.


@dataclasses.dataclass(frozen=True)
class TemperaturePrior:
    """How far, in nats, a support example's own logit should stand above the others: `gap * odds ** power`.

    The odds are those of the mean cosine distance between support features. Where all features are alike,
    the backbone knows the images less well, and the same lead means less.

    Attributes:
        width: The standard deviation of the log of the factor by which held-out examples may correct it.
        unsuited: The prior probability that the features tell these classes apart less well than that.
    """

    gap: float
    power: float
    width: float
    unsuited: float = 0

    def scale(self, features: Examples, logits: jax.Array) -> jax.Array:
        """The factor for logits, given the support set's features and its own logits."""
        kept, own = features.kept, features.membership
        others = logits.mean(axis=1, where=features.present & ~own)
        lead = (logits.sum(axis=1, where=own) - others).mean(where=kept)
        distance = unit(features.inputs).var(axis=0, ddof=1, where=kept[:, None]).sum().clip(0.01, 0.98)
        return jnp.where(lead > 1e-6, self.gap * (distance / (1 - distance)) ** self.power / lead, 1)


# Fitted to validation classes by benchmarks/choose_default.py, on DINOv2-small and ResNet-18.
TRANSFORMER_PRIOR = TemperaturePrior(10.3, 0.21, 0.25, 0.75)
CONVOLUTIONAL_PRIOR = TemperaturePrior(9.9, 0.27, 0.25, 0.5)
WHISPER_PRIOR = dataclasses.replace(
    TRANSFORMER_PRIOR, gap=22.5
)  # On ESC-50's validation and training classes.
# A trained scale needs no gap, but may be far off on other images than the training ones.
_TRAINED = TemperaturePrior(0, 0, 1.0, 0.5)


class HeldOut(NamedTuple):
    """Each support example as judged without it. The only example of a class cannot be."""

    logits: jax.Array  # [n, ways]
    judged: jax.Array  # bool [n]


class Scaled(NamedTuple):
    adapted: Any
    scale: jax.Array


@dataclasses.dataclass(frozen=True)
class Calibrated(Wrapper[Learner]):
    """It changes no label. The scale follows `prior`, or is 1, until held-out examples correct it.

    Attributes:
        budget: The input values times passes that leaving one out may cost. Past it, examples share folds.
        most_held: If above 0, each fold holds out only so many of its examples.
    """

    targets: ClassVar = (Classes,)  # The kinds whose outputs are logits.
    prior: TemperaturePrior | None = None
    budget: int = 50_000_000
    most_held: int = 0

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> Scaled:
        return self.adapt_and_judge(variables, support, key)[0]

    def predict(self, adapted: Scaled, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        return adapted.scale * self.learner.predict(adapted.adapted, inputs, mask)

    def split_embedding(self) -> tuple[Embedding, Calibrated] | None:
        if (split := self.learner.split_embedding()) is None:
            return None
        return split[0], dataclasses.replace(self, learner=split[1])

    def embedding_variables(self, variables: Variables) -> Variables:
        return self.learner.embedding_variables(variables)

    def adapt_and_judge(
        self, variables: Variables, support: Examples, key: jax.Array
    ) -> tuple[Scaled, HeldOut | None]:
        """Also returns calibrated logits for the support examples, if a class has more than one."""
        adapted, scale = self.adapt_by_prior(variables, support, key)
        if len(support.targets) == support.ways:
            return Scaled(adapted, scale), None
        logits, judged = self._hold_out(variables, support, key)
        factor = correction(logits, support, judged, self.prior or _TRAINED)
        return Scaled(adapted, scale * factor), HeldOut(logits * factor, judged)

    def adapt_by_prior(self, variables: Variables, support: Examples, key: jax.Array) -> Scaled:
        adapted = self.learner.adapt(variables, support, key)
        if self.prior is None:
            return Scaled(adapted, jnp.ones(()))
        features = self.features(adapted, support.inputs, support.mask)
        logits = self.learner.predict(adapted, support.inputs, support.mask)
        return Scaled(adapted, self.prior.scale(support.with_inputs(features), logits))

    def features(self, adapted: Any, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """[n, d]: what describes each input as a whole. Without a backbone, that is the input itself."""
        if not isinstance(learner := self.learner, Composed):
            return inputs.reshape(inputs.shape[0], -1)
        features = learner.features(adapted, inputs, mask) if learner.backbone.components else inputs
        return learner.head.first_view(features.reshape(inputs.shape[0], -1))

    def folds(self, support: Examples) -> int:
        """As many as there are examples, which leaves one out at a time, unless that is too slow."""
        affordable = self.budget // (support.inputs.size * self.adapt_cost)
        return min(len(support.targets), max(_FEWEST_FOLDS, affordable))

    def _hold_out(self, variables: Variables, support: Examples, key: jax.Array) -> HeldOut:
        count, folds = len(support.targets), self.folds(support)
        judged = (support.membership & (support.membership.sum(axis=0) > 1)).any(axis=1)
        # Dealt out in order of class, a class's examples land in different folds.
        order = jnp.lexsort((support.targets, ~support.kept))
        dealt = jnp.pad(order, (0, -count % folds), constant_values=count).reshape(-1, folds).T
        if self.most_held:
            dealt = dealt[:, :: -(-dealt.shape[1] // self.most_held)]
            judged &= jnp.zeros(count, bool).at[dealt].set(True, mode="drop")
        # A fold is too small a batch to normalise itself.
        judge = dataclasses.replace(self, learner=self.learner.inductive())

        def predict_fold(rows: jax.Array) -> jax.Array:
            held = judged & jnp.zeros(count, bool).at[rows].set(True, mode="drop")
            scaled = judge.adapt_by_prior(
                variables, dataclasses.replace(support, mask=support.kept & ~held), key
            )
            return judge.predict(scaled, jnp.take(support.inputs, rows, axis=0, mode="clip"))

        logits = jax.lax.map(predict_fold, dealt)
        return HeldOut(
            jnp.zeros((count, logits.shape[-1]), logits.dtype).at[dealt].set(logits, mode="drop"), judged
        )


def correction(logits: jax.Array, support: Examples, judged: jax.Array, prior: TemperaturePrior) -> jax.Array:
    """The factor whose log is the posterior mean, given the held-out labels.

    Its prior is log-normal about 1 if the features suit the classes. If they do not, its root is uniform from
    0 to 1, so that the evidence can bring confidence down to chance.
    """
    sample = slice(None, None, -(-len(logits) // _MOST_JUDGED))
    logits, own, judged, ways = (
        logits[sample],
        support.membership[sample],
        judged[sample],
        support.present.sum(),
    )
    grid = jnp.arange(-150, 51) / 10
    suited = jax.nn.softmax(-jnp.square(grid / prior.width) / 2)
    unsuited = jax.nn.softmax(grid / 2, where=grid < 0)
    log_prior = jnp.log((1 - prior.unsuited) * suited + prior.unsuited * unsuited)
    evidence = jax.lax.map(lambda log: log_likelihood(logits * jnp.exp(log), own, judged, ways), grid)
    return jnp.exp(jax.nn.softmax(evidence + log_prior) @ grid)
