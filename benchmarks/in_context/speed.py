"""Times scoring SST-2 after 16 demonstrations, beside `transformers` with and without its cache.

python -m benchmarks.in_context.speed --data=DATA    # writes results/in-context-speed.csv
"""

import copy
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from absl import flags

from benchmarks.in_context.scoring import logits
from benchmarks.results import report
from benchmarks.text import draws
from fewshot_jax.data.names import spelt
from fewshot_jax.data.sequences import stacked
from fewshot_jax.model import Model
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.task import Examples

DATA = flags.DEFINE_string("data", None, "The sets.", required=True)
MODEL = flags.DEFINE_string("model", "distilbert/distilgpt2", "Both sides'.")
QUERIES = flags.DEFINE_integer("queries", 500, "How many are scored.", 1)
UNCACHED = flags.DEFINE_integer("uncached", 10, "Of those, how many are timed with whole prompts.", 1)

_BATCH = 16


class Peer:
    """Its queries and options are lists of ids. Only the scored places get logits."""

    def __init__(self, prompt: list[int], options: list[list[int]]) -> None:
        self.network: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL.value, dtype="float32")
        self.prompt, self.options = prompt, options

    def whole(self, queries: list[list[int]]) -> np.ndarray:
        return np.array([[self._mean([self.prompt + x], y)[0] for y in self.options] for x in queries])

    def cached(self, queries: list[list[int]]) -> np.ndarray:
        """Queries of one length go together, so nothing is padded."""
        cache = self.network(torch.tensor([self.prompt]), logits_to_keep=1).past_key_values
        found, order = np.zeros((len(queries), len(self.options))), np.argsort(list(map(len, queries)))
        for _, alike in itertools.groupby(order, lambda row: len(queries[row])):
            for rows, (column, option) in itertools.product(
                itertools.batched(alike, _BATCH, strict=False), enumerate(self.options)
            ):
                (own := copy.deepcopy(cache)).batch_repeat_interleave(len(rows))
                found[list(rows), column] = self._mean([queries[row] for row in rows], option, own)
        return found

    def _mean(self, starts: list[list[int]], option: list[int], cache: Any = None) -> np.ndarray:
        ids = torch.tensor([each + option[:-1] for each in starts])
        outputs = self.network(
            ids, past_key_values=cache, use_cache=cache is not None, logits_to_keep=len(option)
        )
        return outputs.logits.log_softmax(-1)[:, range(len(option)), option].mean(1).numpy()


def _timed(score: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    return score(), time.perf_counter() - start


@torch.inference_mode()
def main(argv: list[str]) -> None:
    del argv
    tune_process(1)
    [draw] = draws.sampled(Path(DATA.value), "sst2", "train", "dev", 8, 1, QUERIES.value)
    model, (labels, targets) = (
        Model.load(MODEL.value).using("direct"),
        np.unique(draw.examples.labels, return_inverse=True),
    )
    shown, queries = (list(map(model.encoding.encode, each.texts)) for each in (draw.examples, draw.test))  # type: ignore[attr-defined]
    names: Any = spelt(model.target, labels.tolist())
    support = Examples(stacked(shown), targets, None, len(labels), model.target, names)  # type: ignore[arg-type]

    def ids(*pieces: Any) -> list[int]:
        return [int(token) - 1 for piece in pieces for token in piece if token]

    newline = model.learner.model.tokens("\n")
    peer = Peer(ids(np.array(model.learner.prompt(support)[0])), [ids(newline, name) for name in names])
    starts = [ids(newline, each) for each in queries]
    sides: dict[str, Callable[[], np.ndarray]] = {
        "ours, compiling": lambda: logits(model, support, queries),
        "transformers with its cache": lambda: peer.cached(starts),
        "ours": lambda: logits(model, support, queries),
        "transformers on each prompt": lambda: peer.whole(starts[: UNCACHED.value]),
    }
    found = {name: _timed(score) for name, score in sides.items()}
    rows = [
        {"side": name, "model": MODEL.value, "prompt_tokens": len(peer.prompt), "queries": len(scores)}
        | {"per_second": round(len(scores) / seconds, 2)}
        | {"difference": f"{np.abs(scores - found['ours'][0][: len(scores)]).max():.0e}"}
        for name, (scores, seconds) in found.items()
    ]
    report("in-context-speed", rows)


if __name__ == "__main__":
    run(main)
