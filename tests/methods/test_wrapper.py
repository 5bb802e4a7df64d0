import dataclasses

import jax

from fewshot_jax import heads
from fewshot_jax.learner import Wrapper
from fewshot_jax.methods import METHODS, Composed
from tests.toys import KEY, assert_close, dense, random_task, random_variables


def test_a_wrapper_trains_and_is_tested_as_its_learner(float64):
    reptile, task = METHODS["reptile"](dense(), "support", steps=2, test_steps=3), random_task()
    variables = random_variables(reptile, task)

    def gradient(learner):
        return jax.jit(jax.grad(lambda p: learner.loss(variables | {"params": p}, task, KEY)[0]))(
            variables["params"]
        )

    assert_close(gradient(Wrapper(reptile)), gradient(reptile), 1e-12)
    assert Wrapper(reptile).for_testing().learner.steps == 3


def test_a_head_without_a_name_takes_its_classes():
    @dataclasses.dataclass(frozen=True)
    class Nameless(heads.Head):
        def apply(self, fitted, features):
            return features

    assert Composed(dense(), Nameless()).for_testing().head.name == "Nameless"
