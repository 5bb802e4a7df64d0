import jax
import numpy as np

from fewshot_jax.task import Examples
from tests.toys import KEY, padded


def clusters(counts, size=6, seed=0):
    random, targets = np.random.default_rng(seed), np.repeat(range(len(counts)), counts)
    centres = np.random.default_rng(99).normal(size=(len(counts), size))
    return Examples(centres[targets] + random.normal(size=(len(targets), size)), targets, ways=len(counts))


def random_params(head, support):
    random = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: random.normal(0, 0.5, leaf.shape), jax.eval_shape(head.init, KEY, support)
    )


def fitted(head, support, params=None):
    return head.fit(head.start(params, support, KEY), support)


def answers(head, support, queries, params=None):
    """Log-probabilities, with padding added to the support set."""
    wide = padded(support, 2, support.ways + 1)
    logits = jax.jit(lambda: head.apply(fitted(head, wide, params), queries))()
    return jax.nn.log_softmax(logits[:, : support.ways])
