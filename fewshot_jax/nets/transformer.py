"""The transformer block that every pretrained network shares (Vaswani et al., 2017)."""

import dataclasses
import math
from collections.abc import Callable

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * math.sqrt(0.5))) / 2,  # JAX's own uses the slower erfc.
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transformer:
    """The sizes and options of a stack of blocks. Its methods run inside a compact module.

    Attributes:
        hidden: The width inside each block's MLP.
        gated: SwiGLU in place of the activation.
        causal: A token attends to no later one.
        post_norm: The norms follow the residual sums, as in BERT.
        rms_norm: The norms do not centre.
    """

    width: int
    depth: int
    heads: int
    hidden: int
    epsilon: float
    activation: str = "gelu"
    layer_scale: bool = False
    gated: bool = False
    causal: bool = False
    post_norm: bool = False
    rms_norm: bool = False

    def attention(self, tokens: jax.Array, bias: jax.Array | None = None) -> jax.Array:
        """[n, tokens, width] -> the same. `bias` is added to the scores [n, heads, tokens, tokens]."""
        query, key, value = (self._by_head(tokens, name) for name in ("query", "key", "value"))
        attended = einops.rearrange(
            self._attend(query, key, value, self.causal, bias), "n h t d -> n t (h d)"
        )
        return Dense(self.width, name="output")(attended)

    def attention_of_one(self, token: jax.Array, tokens: jax.Array) -> jax.Array:
        """What one token [n, 1, width] gathers from the others.

        It is cheaper to carry one query back through the keys' projection, and to project only the mean of
        the values. The keys' bias cancels in the softmax.
        """
        (keys, _), (values, bias) = (Dense(self.width, name=x).weights(self.width) for x in ("key", "value"))
        keys, values = (each.reshape(self.width, self.heads, -1) for each in (keys, values))
        probes = jnp.einsum("nhd,whd->nhw", self._by_head(token, "query")[:, :, 0], keys)
        means = self._attend(probes, tokens, tokens)
        attended = jnp.einsum("nhw,whd->nhd", means, values).reshape(token.shape) + bias
        return Dense(self.width, name="output")(attended)

    def mlp(self, tokens: jax.Array) -> jax.Array:
        """[..., width] -> the same."""
        hidden = Dense(self.hidden * (1 + self.gated), name="expand")(tokens)
        if self.gated:
            hidden = nn.silu(hidden[..., : self.hidden]) * hidden[..., self.hidden :]
        else:
            hidden = ACTIVATIONS[self.activation](hidden)
        return Dense(self.width, name="contract")(hidden)

    def norm(self, tokens: jax.Array, name: str) -> jax.Array:
        return LayerNorm(self.epsilon, not self.rms_norm, name=name)(tokens)

    def _by_head(self, tokens: jax.Array, name: str) -> jax.Array:
        return einops.rearrange(Dense(self.width, name=name)(tokens), "n t (h d) -> n h t d", h=self.heads)

    def _attend(
        self,
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        causal: bool = False,
        bias: jax.Array | None = None,
    ) -> jax.Array:
        scores = (query / math.sqrt(self.width // self.heads)) @ key.mT
        scores = scores if bias is None else scores + bias
        if causal:
            scores = jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -jnp.inf)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        return (weights @ value) / weights.sum(axis=-1, keepdims=True)  # The outputs are fewer to divide.


class Block(nn.Module):
    """Norm, attention, norm and MLP, on residual paths.

    Attributes:
        first_only: Give only the first token. Where nothing reads the others, that saves nearly all the work.
    """

    sizes: Transformer
    first_only: bool = False

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        return self.run(tokens, self.sizes.attention)

    def run(self, tokens: jax.Array, attention: Callable[[jax.Array], jax.Array]) -> jax.Array:
        if self.sizes.post_norm:
            tokens = self.sizes.norm(tokens + attention(tokens), "norm1")
            return self.sizes.norm(tokens + self.sizes.mlp(tokens), "norm2")
        normed = self.sizes.norm(tokens, "norm1")
        if self.first_only:
            tokens, attended = tokens[:, :1], self.sizes.attention_of_one(normed[:, :1], normed)
        else:
            attended = attention(normed)
        tokens = tokens + self._scaled("gain1", attended)
        return tokens + self._scaled("gain2", self.sizes.mlp(self.sizes.norm(tokens, "norm2")))

    def _scaled(self, name: str, branch: jax.Array) -> jax.Array:
        if not self.sizes.layer_scale:
            return branch
        return branch * self.param(name, nn.initializers.ones, branch.shape[-1:])


class LayerNorm(nn.Module):
    """Its parameters are named as those of `Norm` are, so that one pattern selects both."""

    epsilon: float
    centres: bool = True

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, tokens.shape[-1:])
        shift = self.param("shift", nn.initializers.zeros, tokens.shape[-1:])
        return standardised(tokens, self.epsilon, self.centres) * scale + shift


def standardised(tokens: jax.Array, epsilon: float, centres: bool = True) -> jax.Array:
    centred = tokens - tokens.mean(axis=-1, keepdims=True) if centres else tokens
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + epsilon)


class Dense(nn.Module):
    """A linear layer. If its kernel is in bfloat16, so are the factors of its product, but not the sums."""

    features: int

    def __call__(self, inputs: jax.Array) -> jax.Array:
        kernel, bias = self.weights(inputs.shape[-1])
        factors = inputs.astype(kernel.dtype) if kernel.dtype == jnp.bfloat16 else inputs
        return jnp.dot(factors, kernel, preferred_element_type=jnp.result_type(inputs, kernel)) + bias

    @nn.compact
    def weights(self, inputs: int) -> tuple[jax.Array, jax.Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs, self.features))
        return kernel, self.param("bias", nn.initializers.zeros, (self.features,))
