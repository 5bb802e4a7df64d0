"""A split's embeddings by row, each computed once."""

import dataclasses
from typing import Any

import jax
import numpy as np

from fewshot_jax.data.episodes import Episodes, Take
from fewshot_jax.data.sequences import stacked
from fewshot_jax.evaluation.batched import Batched
from fewshot_jax.learner import Embedding, Variables
from fewshot_jax.runtime.parallel import Parallel
from fewshot_jax.task import Task


@dataclasses.dataclass(frozen=True, eq=False)
class Embeddings:
    embedding: Embedding
    variables: Variables
    episodes: Episodes
    parallel: Parallel
    _values: dict[int, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    def add(self, rows: np.ndarray) -> None:
        """Embeds those that are new. Many at once fill their batches best."""
        new, episodes = np.array([row for row in rows.tolist() if row not in self._values]), self.episodes
        if not len(new):
            return
        embed = Batched(self.embedding, self.variables, self.parallel, episodes.encoding)
        if episodes.lengths_vary:
            length = embedded_like(self.embedding, self.variables, episodes).shape[1]
            values = stacked([each[:length] for each in embed.each(episodes.sequences(new))], length)
        else:
            values = embed(new, episodes.take)
        self._values.update(zip(new.tolist(), values, strict=True))

    def take_for(self, drawn: Task) -> Take:
        """As `Episodes.take_for`, but it gives embeddings."""
        self.add(np.union1d(drawn.support.inputs, drawn.query.inputs))
        return self._take

    def _take(self, rows: np.ndarray) -> np.ndarray:
        values = np.array([self._values[row] for row in np.ravel(rows).tolist()])
        return values.reshape(np.shape(rows) + values.shape[1:])


def embedded_like(embedding: Embedding, variables: Variables, episodes: Episodes) -> Any:
    """The shape and type of the embedding of a batch of one input."""
    stored = jax.ShapeDtypeStruct((1, *episodes.input_like.shape), episodes.input_like.dtype)
    return jax.eval_shape(embedding, variables, jax.eval_shape(episodes.encoding.to_float, stored))
