"""How `transformers` describes causal language models and names the weights."""

import functools
from typing import Any

import numpy as np

from fewshot_jax.nets import tokeniser
from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.hub import transformers
from fewshot_jax.nets.hub.files import path_of
from fewshot_jax.nets.hub.layouts import Json, Layout, Tensors, require_options
from fewshot_jax.nets.hub.network import Pretrained
from fewshot_jax.nets.language_model import LanguageModel

_ATTENTION = ("query", "key", "value")


def layout(name: str, config: Json) -> Layout:
    sizes, convert = FAMILIES[config["model_type"]]
    definition = tokeniser.packed(path_of(name, "tokenizer.json"))
    model = LanguageModel(
        **sizes(config), causal=True, vocabulary=config["vocab_size"], definition=definition
    )
    encoding = {"kind": "texts", "vocabulary": definition, "window": model.window, "causal": True}
    return Layout(Pretrained(model), functools.partial(convert, model), encoding)


def _gpt2_sizes(config: Json) -> dict[str, Any]:
    require_options(
        config,
        "GPT-2",
        activation_function="gelu_new",
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        add_cross_attention=False,
        tie_word_embeddings=True,
    )
    return {
        "width": config["n_embd"],
        "depth": config["n_layer"],
        "heads": config["n_head"],
        "hidden": config.get("n_inner") or 4 * config["n_embd"],
        "epsilon": config["layer_norm_epsilon"],
        "activation": "gelu_pytorch_tanh",
        "positions": config["n_positions"],
    }


def _gpt2_params(model: LanguageModel, tensors: Tensors) -> Tree:
    def dense(name: str) -> Tree:
        return {"kernel": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    def block(name: str) -> Tree:
        joined = {key: np.split(array, 3, axis=-1) for key, array in dense(f"{name}.attn.c_attn").items()}
        layers = {"output": "attn.c_proj", "expand": "mlp.c_fc", "contract": "mlp.c_proj"}
        return (
            {ours: {key: parts[at] for key, parts in joined.items()} for at, ours in enumerate(_ATTENTION)}
            | {ours: dense(f"{name}.{theirs}") for ours, theirs in layers.items()}
            | {f"norm{n}": transformers.norm(tensors, f"{name}.ln_{n}") for n in (1, 2)}
        )

    return {
        "stem": {"words": tensors["wte.weight"], "positions": tensors["wpe.weight"]},
        **{f"block{index + 1}": block(f"h.{index}") for index in range(model.depth)},
        "norm": transformers.norm(tensors, "ln_f"),
    }


def _llama_sizes(config: Json) -> dict[str, Any]:
    rotary = config.get("rope_parameters") or config
    depth = config["hidden_size"] // config["num_attention_heads"]
    require_options(rotary, "Llama", rope_scaling=None, rope_type="default")
    require_options(config, "Llama", hidden_act="silu", attention_bias=False, mlp_bias=False, head_dim=depth)
    return transformers.sizes({**config, "hidden_act": "gelu", "layer_norm_eps": config["rms_norm_eps"]}) | {
        "gated": True,
        "rms_norm": True,
        "key_heads": config.get("num_key_value_heads", 0),
        "rotary_base": float(rotary.get("rope_theta", 10_000)),
        "positions": config["max_position_embeddings"],
        "tied": config.get("tie_word_embeddings", False),
    }


def _llama_params(model: LanguageModel, tensors: Tensors) -> Tree:
    def dense(*names: str) -> Tree:
        kernel = np.concatenate([tensors[f"{name}_proj.weight"] for name in names]).T
        return {"kernel": kernel, "bias": np.zeros_like(kernel[0])}

    def norm(name: str) -> Tree:
        return {"scale": tensors[f"{name}.weight"], "shift": np.zeros(model.width, np.float32)}

    def block(name: str) -> Tree:
        tensors.pass_over(f"{name}.self_attn.rotary_emb")
        return {ours: dense(f"{name}.self_attn.{ours[0]}") for ours in (*_ATTENTION, "output")} | {
            "expand": dense(f"{name}.mlp.gate", f"{name}.mlp.up"),
            "contract": dense(f"{name}.mlp.down"),
            "norm1": norm(f"{name}.input_layernorm"),
            "norm2": norm(f"{name}.post_attention_layernorm"),
        }

    outputs = {} if model.tied else {"outputs": tensors["lm_head.weight"]}
    return {
        "stem": {"words": tensors["embed_tokens.weight"]} | outputs,
        **{f"block{index + 1}": block(f"layers.{index}") for index in range(model.depth)},
        "norm": norm("norm"),
    }


FAMILIES = {"gpt2": (_gpt2_sizes, _gpt2_params), "llama": (_llama_sizes, _llama_params)}
