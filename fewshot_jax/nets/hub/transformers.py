"""How the `transformers` library describes its vision and text transformers and names the weights."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import einops
import numpy as np

from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.hub.layouts import (
    Json,
    Layout,
    Tensors,
    Unsupported,
    image_layout,
    processed,
    require_options,
)
from fewshot_jax.nets.text_tower import TextSizes
from fewshot_jax.nets.transformer import ACTIVATIONS, Transformer
from fewshot_jax.nets.vit import ViT

# Each family's names for a block's layers.
_VIT = {name: f"attention.attention.{name}" for name in ("query", "key", "value")} | {
    "output": "attention.output.dense",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "expand": "intermediate.dense",
    "contract": "output.dense",
}
_DINO = _VIT | {"norm1": "norm1", "norm2": "norm2", "expand": "mlp.fc1", "contract": "mlp.fc2"}
_GATED_DINO = _DINO | {"expand": "mlp.weights_in", "contract": "mlp.weights_out"}
_TOWER = _DINO | {name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value")}
_TOWER |= {"output": "self_attn.out_proj", "norm1": "layer_norm1", "norm2": "layer_norm2"}
_POOLING = {"output": "attention.out_proj", "norm2": "layernorm", "expand": "mlp.fc1", "contract": "mlp.fc2"}

# What the configs of the families with two towers leave out.
_BASE = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
_SIGLIP = _BASE | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6, "image_size": 224}
_CLIP = _BASE | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5, "image_size": 224}
_CLIP_TEXT = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "vocab_size": 49408}
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "siglip": {
        "vision_config": _SIGLIP | {"patch_size": 16},
        "text_config": _SIGLIP | {"vocab_size": 32000, "max_position_embeddings": 64},
    },
    "clip": {
        "vision_config": _CLIP | {"patch_size": 32},
        "text_config": _CLIP | _CLIP_TEXT | {"max_position_embeddings": 77},
    },
}
_CLIP_PROJECTION = 512
WITH_TEXT = tuple(_DEFAULTS)


def vit(config: Json, processor: Json) -> Layout:
    """Google's ViT, and DINOv2 with or without registers."""
    require_options(config, kind := config["model_type"], qkv_bias=True, num_channels=3)
    gated, is_dino = config.get("use_swiglu_ffn", False), kind != "vit"
    hidden = int(config["hidden_size"] * config["mlp_ratio"]) if is_dino else config["intermediate_size"]
    architecture = _vit(
        {**config, "intermediate_size": (2 * hidden // 3 + 7) // 8 * 8 if gated else hidden},
        layer_scale=is_dino,
        gated=gated,
        registers=config.get("num_register_tokens", 0),
        antialias=kind == "dinov2_with_registers",
    )
    names = _GATED_DINO if gated else _DINO if is_dino else _VIT
    return image_layout(
        processed(architecture, processor), functools.partial(_vit_params, architecture, names)
    )


def vision_tower(config: Json, processor: Json) -> Layout:
    """CLIP's or SigLIP's."""
    require_options(tower := _tower(config, "vision_config"), config["model_type"], num_channels=3)
    if config["model_type"] == "siglip":
        architecture = _vit(tower, class_token=False)
    else:
        architecture = _vit(tower, first_norm=True, projection=config.get("projection_dim", _CLIP_PROJECTION))
    network = dataclasses.replace(processed(architecture, processor), reads_text=True)
    return image_layout(network, functools.partial(_vision_tower_params, architecture))


def text_sizes(config: Json) -> TextSizes:
    tower, is_clip = _tower(config, "text_config"), config["model_type"] == "clip"
    projection = config.get("projection_dim", _CLIP_PROJECTION) if is_clip else tower.get("projection_size")
    return TextSizes(
        **sizes(tower),
        causal=is_clip,
        vocabulary=tower["vocab_size"],
        length=tower["max_position_embeddings"],
        projection=projection or tower["hidden_size"],
    )


def text_params(tower: TextSizes, tensors: Tensors) -> Tree:
    return {
        "words": tensors["text_model.embeddings.token_embedding.weight"],
        "positions": tensors["text_model.embeddings.position_embedding.weight"],
        **blocks(tower, tensors, "text_model.encoder.layers", _TOWER),
        "norm": norm(tensors, "text_model.final_layer_norm"),
        "projection": dense(tensors, "text_projection" if tower.causal else "text_model.head"),
    }


def _tower(config: Json, key: str) -> Json:
    return _DEFAULTS[config["model_type"]][key] | config.get(key, {}) | (config.get(f"{key}_dict") or {})


def sizes(config: Json) -> dict[str, Any]:
    if (activation := config.get("hidden_act", "gelu")) not in ACTIVATIONS:
        raise Unsupported(f"a transformer with hidden_act={activation}")
    return {
        "width": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "hidden": config["intermediate_size"],
        "epsilon": config["layer_norm_eps"],
        "activation": activation,
    }


def _vit(config: Json, **options: Any) -> ViT:
    patch = config["patch_size"]
    return ViT(**sizes(config), patch=patch, grid=config["image_size"] // patch, **options)


def _vit_params(vit: ViT, names: Mapping[str, str], tensors: Tensors) -> Tree:
    patches = dense(tensors, "embeddings.patch_embeddings.projection")
    stem = _stem(vit, patches, tensors["embeddings.position_embeddings"][0], tensors["embeddings.cls_token"])
    stem |= {"registers": tensors["embeddings.register_tokens"][0]} if vit.registers else {}
    return {
        "stem": stem,
        **blocks(vit, tensors, "encoder.layer", names),
        "norm": norm(tensors, "layernorm"),
    }


def _vision_tower_params(vit: ViT, tensors: Tensors) -> Tree:
    patches = dense(tensors, "vision_model.embeddings.patch_embedding")
    positions = tensors["vision_model.embeddings.position_embedding.weight"]
    params = blocks(vit, tensors, "vision_model.encoder.layers", _TOWER)
    params["norm"] = norm(tensors, "vision_model.post_layernorm")
    if vit.class_token:
        stem = _stem(vit, patches, positions, tensors["vision_model.embeddings.class_embedding"])
        stem["norm"] = norm(tensors, "vision_model.pre_layrnorm")
        return params | {"stem": stem, "projection": dense(tensors, "visual_projection")}
    pooling = _layers(tensors, "vision_model.head", _POOLING)
    joined = (np.split(tensors[f"vision_model.head.attention.in_proj_{x}"], 3) for x in ("weight", "bias"))
    for name, weight, bias in zip(("query", "key", "value"), *joined, strict=True):
        pooling[name] = {"kernel": weight.T, "bias": bias}
    pooling["probe"] = tensors["vision_model.head.probe"].ravel()
    return params | {"stem": _stem(vit, patches, positions), "pooling": pooling}


def _stem(vit: ViT, patches: Tree, positions: np.ndarray, class_token: np.ndarray | None = None) -> Tree:
    stem = {"patches": patches, "positions": positions[-(vit.grid**2) :].reshape(vit.grid, vit.grid, -1)}
    return stem if class_token is None else stem | {"class_token": class_token.ravel() + positions[0]}


def blocks(stack: Transformer, tensors: Tensors, prefix: str, names: Mapping[str, str]) -> Tree:
    def block(name: str) -> Tree:
        gains = (1, 2) if stack.layer_scale else ()
        return _layers(tensors, name, names) | {
            f"gain{n}": tensors[f"{name}.layer_scale{n}.lambda1"] for n in gains
        }

    return {f"block{index + 1}": block(f"{prefix}.{index}") for index in range(stack.depth)}


def _layers(tensors: Tensors, prefix: str, names: Mapping[str, str]) -> Tree:
    return {
        ours: (norm if ours.startswith("norm") else dense)(tensors, f"{prefix}.{theirs}")
        for ours, theirs in names.items()
    }


def dense(tensors: Tensors, name: str) -> Tree:
    kernel = einops.rearrange(tensors[f"{name}.weight"], "out d ... -> (... d) out")
    is_unbiased = f"{name}.bias" not in tensors and name.endswith(
        ("_projection", "patch_embedding", "k_proj")
    )
    return {"kernel": kernel, "bias": np.zeros_like(kernel[0]) if is_unbiased else tensors[f"{name}.bias"]}


def norm(tensors: Tensors, name: str) -> Tree:
    scale, shift = ("gamma", "beta") if f"{name}.gamma" in tensors else ("weight", "bias")
    return {"scale": tensors[f"{name}.{scale}"], "shift": tensors[f"{name}.{shift}"]}
