"""A user's own Flax module as a backbone."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
from flax.errors import FlaxError

from fewshot_jax.errors import UserError
from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.runtime import user_code


def from_file(name: str, blocks: int = 1) -> Backbone:
    """The Flax module or `Backbone` that `FILE.py:NAME` is, or that it returns when called."""
    found = user_code.load(name)
    made = _called(found) if callable(found) and not isinstance(found, nn.Module) else found
    if not isinstance(made, Backbone | nn.Module):
        raise UserError(f"{name} gives no Flax module or Backbone: check the name.")
    return made if isinstance(made, Backbone) else from_module(made, blocks)


@functools.cache
def _called(factory: Callable[[], object]) -> object:
    """Once, so that equal configs give equal backbones."""
    return factory()


def from_module(module: nn.Module, blocks: int = 1) -> Backbone:
    """The last `blocks` layers of an `nn.Sequential`, or any other module whole, become `penult`.

    The module is called as `module(inputs)`, and must treat each example on its own.
    """
    if not isinstance(module, nn.Module):
        raise UserError(f"{type(module).__name__} is not a Linen module: write the backbone with flax.linen.")
    layers = tuple(module.layers) if isinstance(module, nn.Sequential) else (module,)
    if not 1 <= blocks <= len(layers):
        raise UserError(f"model.blocks is {blocks}, but must be from 1 to this backbone's {len(layers)}.")
    early, penult = layers[:-blocks], layers[-blocks:]
    return Backbone(
        (("early", _Layers(early)), ("penult", _Layers(penult))),
        frozen=() if early else ("early",),
        normalises=False,
    )


class _Layers(nn.Module):
    layers: tuple[Callable[..., jax.Array], ...]

    def __call__(self, inputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        try:
            for layer in self.layers:
                inputs = layer(inputs)
        except FlaxError as error:
            raise UserError(
                f"The backbone cannot run ({str(error).splitlines()[0]}): it must fit the stored weights "
                "and the inputs, and have no state or randomness of its own."
            ) from error
        return inputs
