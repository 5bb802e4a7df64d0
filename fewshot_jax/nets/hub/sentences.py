"""How `transformers` and `sentence-transformers` describe sentence encoders and name the weights."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from fewshot_jax.nets import tokeniser
from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.hub import transformers
from fewshot_jax.nets.hub.files import json_of, optional_json, path_of
from fewshot_jax.nets.hub.layouts import Json, Layout, Tensors, Unsupported, require_options
from fewshot_jax.nets.hub.network import Pretrained
from fewshot_jax.nets.sentence_encoder import POOLINGS, SentenceEncoder

_BERT = {name: f"attention.self.{name}" for name in ("query", "key", "value")} | {
    "output": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "norm2": "output.LayerNorm",
}
_ATTENTION = ("query", "key", "value", "output")
_MPNET = _BERT | {name: f"attention.attn.{name[0]}" for name in _ATTENTION} | {"norm1": "attention.LayerNorm"}
_DISTILLED = {name: f"attention.{name[0]}_lin" for name in _ATTENTION} | {"output": "attention.out_lin"}
_DISTILLED |= {
    "norm1": "sa_layer_norm",
    "expand": "ffn.lin1",
    "contract": "ffn.lin2",
    "norm2": "output_layer_norm",
}
_DISTILLED_KEYS = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
}
# Each family's names for a block's layers, and the position of its first token.
FAMILIES = {
    "bert": (_BERT, 0),
    "distilbert": (_DISTILLED, 0),
    "roberta": (_BERT, 2),
    "xlm-roberta": (_BERT, 2),
    "camembert": (_BERT, 2),
    "mpnet": (_MPNET, 2),
}
_LONGEST_WINDOW = 512
_E5 = re.compile(r"(^|[/_-])e5-(small|base|large)[^/]*/?$")  # Only their model cards give their prefix.


def encoder(name: str, config: Json) -> Layout:
    names, first = FAMILIES[kind := config["model_type"]]
    require_options(config, kind, position_embedding_type="absolute", is_decoder=False)
    config = {ours: config[theirs] for ours, theirs in _DISTILLED_KEYS.items() if theirs in config} | {
        **config
    }
    modules = {
        each["type"].rpartition(".")[2]: each["path"] for each in optional_json(name, "modules.json") or ()
    }
    if others := sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise Unsupported(f"a sentence encoder with a {others[0]} module")
    options, prompts = (
        (modules and optional_json(name, file)) or {}
        for file in ("sentence_bert_config.json", "config_sentence_transformers.json")
    )
    longest = options.get("max_seq_length") or json_of(name, "tokenizer_config.json").get("model_max_length")
    window = int(min(_LONGEST_WINDOW, config["max_position_embeddings"] - first, longest or _LONGEST_WINDOW))
    prefix = _prefix(name, prompts)
    architecture = SentenceEncoder(
        **transformers.sizes({"layer_norm_eps": 1e-12} | config),
        post_norm=True,
        window=window,
        distance_buckets=config.get("relative_attention_num_buckets", 0),
        vocabulary=config["vocab_size"],
        pooling=_pooling(json_of(name, f"{modules['Pooling']}/config.json"), prefix)
        if "Pooling" in modules
        else "mean",
        unit_length="Normalize" in modules,
    )
    encoding = {
        "kind": "texts",
        "vocabulary": tokeniser.packed(path_of(name, "tokenizer.json")),
        "window": window,
        "prefix": prefix,
        "lower_case": bool(options.get("do_lower_case")),
    }
    network = Pretrained(architecture, reads_text=True)
    return Layout(network, functools.partial(_params, architecture, names, first), encoding)


def _prefix(name: str, settings: Json) -> str:
    prompts = settings.get("prompts") or {}
    own = prompts.get("classification") or prompts.get(settings.get("default_prompt_name"))
    return own or "query: " * bool(_E5.search(name.partition("@")[0]))


def _pooling(options: Json, prefix: str) -> str:
    older = [key.removeprefix("pooling_mode_") for key, on in options.items() if on and "_mode_" in key]
    modes: Any = options.get("pooling_mode") or [re.sub(r"_tokens?$", "", mode) for mode in older]
    if (mode := modes if isinstance(modes, str) else " and ".join(modes)) not in POOLINGS:
        raise Unsupported(f"a sentence encoder that pools by {mode}")
    if prefix:
        require_options(options, "sentence encoder", include_prompt=True)
    return mode


def _params(encoder: SentenceEncoder, names: Mapping[str, str], first: int, tensors: Tensors) -> Tree:
    positions = tensors["embeddings.position_embeddings.weight"][first : first + encoder.window]
    if (types := "embeddings.token_type_embeddings.weight") in tensors:
        positions = positions + tensors[types][0]
    stem = {"words": tensors["embeddings.word_embeddings.weight"], "positions": positions}
    blocks = transformers.blocks(
        encoder, tensors, "transformer.layer" if names is _DISTILLED else "encoder.layer", names
    )
    for block in blocks.values() if encoder.distance_buckets else ():
        block["distances"] = tensors["encoder.relative_attention_bias.weight"].T
    return {"stem": stem | {"norm": transformers.norm(tensors, "embeddings.LayerNorm")}, **blocks}
