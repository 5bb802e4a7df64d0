"""How `transformers` describes Whisper's encoder and names the weights."""

import functools

from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.hub import transformers
from fewshot_jax.nets.hub.layouts import Json, Layout, Tensors, require_options
from fewshot_jax.nets.hub.network import Pretrained
from fewshot_jax.nets.whisper import Whisper

_NAMES = {name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value")} | {
    "output": "self_attn.out_proj",
    "norm1": "self_attn_layer_norm",
    "norm2": "final_layer_norm",
    "expand": "fc1",
    "contract": "fc2",
}
_WINDOW = 512  # About ten seconds.


def encoder(config: Json, processor: Json) -> Layout:
    """Its first half. The later blocks attend to words, and tell other sounds apart less well."""
    require_options({**config, **processor}, "whisper", activation_function="gelu", sampling_rate=16_000)
    whisper = Whisper(
        width=config["d_model"],
        depth=-(-config["encoder_layers"] // 2),
        heads=config["encoder_attention_heads"],
        hidden=config["encoder_ffn_dim"],
        epsilon=1e-5,
        window=min(_WINDOW, config["max_source_positions"]),
    )
    sizes = {"bands": config["num_mel_bins"], "window": processor["n_fft"], "hop": processor["hop_length"]}
    return Layout(Pretrained(whisper), functools.partial(_params, whisper), {"kind": "clips", **sizes})


def _params(whisper: Whisper, tensors: Tensors) -> Tree:
    tensors.pass_over("encoder.layer")
    stem = {name: transformers.dense(tensors, f"encoder.{name}") for name in ("conv1", "conv2")}
    positions = tensors["encoder.embed_positions.weight"][: whisper.window]
    return {
        "stem": stem | {"positions": positions},
        **transformers.blocks(whisper, tensors, "encoder.layers", _NAMES),
    }
