"""This library, through the trainer and the evaluator that the commands use."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict

from benchmarks.cases import Case
from benchmarks.protocol import CLASSES, GPU_REPEATS, PER_CLASS, Side, random_images, serve
from fewshot_jax import methods
from fewshot_jax.data import Dataset, Preprocessing, Split
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.evaluation import evaluate
from fewshot_jax.nets import conv4
from fewshot_jax.runtime import tune_process
from fewshot_jax.training import Trainer

_ADAM_B1 = 0.9


def build_learner(case: Case) -> methods.Composed:
    """The library's defaults are the paper's, so only the steps are passed on."""
    backbone = conv4(case.filters)
    if case.method == "fomaml":
        return methods.maml(backbone, "batch", steps=case.steps, first_order=True)
    return methods.METHODS[case.method](backbone, "batch", **({"steps": case.steps} if case.steps else {}))


class JaxSide(Side):
    def __init__(self, case: Case, form: str, shared: Path) -> None:
        tune_process(case.tasks)
        self.platform = jax.default_backend()
        split = Split(random_images(case), tuple(map(str, range(CLASSES))), np.full(CLASSES, PER_CLASS))
        shape = Fixed(case.ways, case.shots, case.queries)
        self.episodes = Episodes(
            Dataset("noise", "", "", {"train": split}, Preprocessing(*split.inputs.shape[2:])), "train", shape
        )
        self.trainer = Trainer(build_learner(case), optax.adam(1e-3, _ADAM_B1), self.episodes, case.tasks)
        self.case, self.seeds = case, itertools.count(1)
        state, rows = self.trainer.init(0), self.episodes.draw(0, 0, case.tasks)
        self.variables, self.state = state.variables, self.trainer.stack([state])
        weights = flatten_dict(state.variables["params"], sep="/")
        np.savez(shared, support=rows.support.inputs, query=rows.query.inputs, **weights)

    def first(self) -> Mapping[str, np.ndarray]:
        if self.case.work == "evaluate":
            return {"loss": np.array(self._evaluate(self.case.tasks, seed=0))}
        [(self.state, metrics)] = self.trainer.advance(self.state, [0], 0, 1)
        # After one step, Adam's momentum is a multiple of the gradient.
        momentum = flatten_dict(optax.tree.get(self.state.optimizer, "mu"), sep="/")
        gradient = {name: np.asarray(value)[0] / (1 - _ADAM_B1) for name, value in momentum.items()}
        return gradient | {"loss": np.squeeze(metrics["loss"])}

    def work(self) -> int:
        on_gpu = self.platform == "gpu"
        if self.case.work == "evaluate":
            repeats = GPU_REPEATS if on_gpu else 1
            self._evaluate(repeats * self.case.tasks, next(self.seeds))
            return repeats
        steps = GPU_REPEATS if on_gpu else self.trainer.steps_per_call(1)
        *_, (self.state, _) = self.trainer.advance(self.state, [next(self.seeds)], 0, steps)
        return steps

    def peak_bytes(self) -> int:
        memory = jax.local_devices()[0].memory_stats()
        return memory["peak_bytes_in_use"] if memory else super().peak_bytes()

    def _evaluate(self, tasks: int, seed: int) -> float:
        return evaluate(self.trainer.learner, self.variables, self.episodes, tasks, seed)["loss"].mean


if __name__ == "__main__":
    serve(JaxSide)
