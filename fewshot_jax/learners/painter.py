"""Visual prompting (Bar et al., 2022): shown what became of some pictures, it does the same to another."""

import dataclasses
from typing import Any, NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp

from fewshot_jax.errors import UserError, require_positive
from fewshot_jax.learner import Learner, Variables
from fewshot_jax.nets.memory import Memory, MemoryBlock, MemoryTransformer
from fewshot_jax.nets.transformer import Dense
from fewshot_jax.targets import Classes, Edits, Target
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples, Task

_GRID, _HEADS = 8, 4


class _Network(nn.Module):
    sizes: MemoryTransformer

    @nn.compact
    def __call__(
        self, past: list[Memory] | None, inputs: jax.Array, outputs: jax.Array | None, kept: jax.Array
    ) -> tuple[jax.Array, list[Memory]]:
        """A token is one place of an input and, in a demonstration, the same place of its output."""
        sizes, side, channels = self.sizes, inputs.shape[1] // _GRID, inputs.shape[-1]
        positions = self.param("positions", nn.initializers.normal(0.02), (_GRID**2, sizes.width))
        tokens = positions + Dense(sizes.width, name="inputs")(_patches(inputs, side, margin=1))
        blank = self.param("blank", nn.initializers.normal(0.02), (sizes.width,))
        tokens += blank if outputs is None else Dense(sizes.width, name="outputs")(_patches(outputs, side, 0))
        seen, memories = jnp.broadcast_to(kept[:, None, None], (len(kept), _GRID**2, _GRID**2)), []
        for index, earlier in enumerate(past or [None] * sizes.depth):
            tokens, memory = MemoryBlock(sizes, name=f"block{index + 1}").after(earlier, tokens, seen)
            memories.append(memory)
        pixels = 0.5 + 0.1 * Dense(side * side * channels, name="pixels")(tokens)
        return einops.rearrange(
            pixels, "n (r c) (i j d) -> n (r i) (c j) d", r=_GRID, i=side, j=side
        ), memories


class _Shown(NamedTuple):
    params: Any
    memory: list[Memory]


@dataclasses.dataclass(frozen=True)
class Painter(Learner):
    """A transformer of `depth` blocks over a grid of 8x8 patches."""

    predictor_name = "painter"
    width: int = 128
    depth: int = 3

    def __post_init__(self) -> None:
        require_positive(self, "width", "depth")
        if self.width % _HEADS:
            raise UserError(f"The width is {self.width}, but must be a multiple of the {_HEADS} heads.")

    def target_for(self, target: Target) -> Target:
        return Edits() if type(target) is Classes else target

    def require_target(self, target: Target) -> None:
        require_kind(target, (Edits,), "Visual prompting")

    def init(self, key: jax.Array, task: Task) -> Variables:
        self.require_target((support := task.support).target)
        if (size := support.inputs.shape[1]) % _GRID:
            raise UserError(f"The image size is {size}: set data.image_size to a multiple of {_GRID}.")
        return {"params": {"network": self._network.init(key, None, *_pairs(support))["params"]}}

    def adapt(self, variables: Variables, support: Examples, key: jax.Array) -> _Shown:
        params = variables["params"]["network"]
        return _Shown(params, self._network.apply({"params": params}, None, *_pairs(support))[1])  # type: ignore[arg-type]

    def predict(self, adapted: _Shown, inputs: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        everyone = jnp.ones(len(inputs), bool)
        return self._network.apply({"params": adapted.params}, adapted.memory, inputs, None, everyone)[0]

    @property
    def _network(self) -> _Network:
        sizes = {"width": self.width, "depth": self.depth, "heads": _HEADS, "hidden": 2 * self.width}
        return _Network(MemoryTransformer(**sizes, epsilon=1e-5))  # type: ignore[arg-type]


def _pairs(support: Examples) -> tuple[jax.Array, jax.Array, jax.Array]:
    return support.inputs, support.target.as_vectors(support).reshape(support.inputs.shape), support.kept


def _patches(pictures: jax.Array, side: int, margin: int) -> jax.Array:
    """[n, h, w, channels] -> [n, patches, values], centred. With a margin, edges between patches show."""
    padded = jnp.pad(4 * (pictures - 0.5), [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode="edge")
    places = side * jnp.arange(_GRID)[:, None] + jnp.arange(side + 2 * margin)
    return einops.rearrange(padded[:, places][:, :, :, places], "n r i c j d -> n (r c) (i j d)")
