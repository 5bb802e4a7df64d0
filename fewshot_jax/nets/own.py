"""A user's own Flax module as a backbone."""

import functools
import runpy
from collections.abc import Callable
from pathlib import Path

import flax.linen as nn
import jax
from flax.errors import FlaxError

from fewshot_jax.errors import UserError
from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.paths import user_path


def names_code(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def source_of(name: str) -> bytes:
    if not (path := user_path(name.rpartition(":")[0])).is_file():
        raise UserError(f"There is no file {path}: name your backbone as FILE.py:FUNCTION.")
    return path.read_bytes()


def from_file(name: str, blocks: int = 1) -> Backbone:
    """Runs the file of `FILE.py:NAME`, and calls its `NAME()` for a Flax module or a `Backbone`."""
    file, _, attribute = name.rpartition(":")
    made = _made((path := user_path(file)).absolute(), source_of(name), attribute)
    if not isinstance(made, Backbone | nn.Module):
        raise UserError(f"{path} has no {attribute} that gives a Flax module or a Backbone: check the name.")
    return made if isinstance(made, Backbone) else from_module(made, blocks)


@functools.cache
def _made(path: Path, source: bytes, attribute: str) -> object:
    """It runs once for each `source`, so that equal configs give equal backbones."""
    factory = runpy.run_path(str(path)).get(attribute)
    return factory() if callable(factory) and not isinstance(factory, nn.Module) else factory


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
                "and the images, and have no state or randomness of its own."
            ) from error
        return inputs
