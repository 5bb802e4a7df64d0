"""A method of the user's own, named as `FILE.py:NAME`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from fewshot_jax.errors import UserError
from fewshot_jax.heads import Head
from fewshot_jax.learner import Learner
from fewshot_jax.learners import Composed
from fewshot_jax.nets import Backbone
from fewshot_jax.runtime import user_code


def from_file(name: str) -> Callable[..., Learner]:
    """`NAME` is a head, a learner, their class, or a function that returns one.

    A class or function gets the `backbone` and the `norm` if it has arguments of those names. Its other
    arguments with defaults are its options.
    """
    return _as_method(name, user_code.source_of(name))


@functools.cache
def _as_method(name: str, source: bytes) -> Callable[..., Learner]:
    found = user_code.load(name)
    make = (lambda: found) if isinstance(found, Head | Learner) or not callable(found) else found
    parameters = dict(inspect.signature(make).parameters)
    shared = [key for key in ("backbone", "norm") if parameters.pop(key, None)]
    parameters.pop("name", None)  # A head's own, and no option.
    if "mirror" in parameters:
        raise UserError(f"{name} has an option `mirror`, which is taken by model.mirror: rename it.")
    if inspect.isabstract(make):
        raise UserError(f"{name} lacks {', '.join(sorted(make.__abstractmethods__))}: write that too.")  # type: ignore[union-attr]
    options = [
        each for each in parameters.values() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    if required := [each.name for each in options if each.default is each.empty]:
        raise UserError(f"{name} has no default for {required[0]}: give it one.")

    @functools.cache  # Equal configs then give equal learners, even of classes that are no dataclasses.
    def method(backbone: Backbone, norm: str = "support", **options: Any) -> Learner:
        made = make(**{key: {"backbone": backbone, "norm": norm}[key] for key in shared}, **options)
        if not isinstance(made, Head | Learner):
            raise UserError(f"{name} gives no Head or Learner: check the name.")
        learner = Composed(backbone, made, norm=norm) if isinstance(made, Head) else made
        try:
            hash(learner)
        except TypeError as error:
            raise UserError(
                f"{name} cannot be compiled ({error}): use @dataclass(frozen=True), "
                "with no lists or arrays as fields."
            ) from error
        return learner

    method.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in options])  # type: ignore[attr-defined]
    return method
