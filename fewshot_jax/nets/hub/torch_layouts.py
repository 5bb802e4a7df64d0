"""How `transformers` and `timm` describe their networks and name their weights."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import einops
import numpy as np
from PIL import Image

from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.hub.network import ImageInputs, Pretrained
from fewshot_jax.nets.norm import EPSILON
from fewshot_jax.nets.resnet import ResNet
from fewshot_jax.nets.vit import ViT

Json = Mapping[str, Any]
Tensors = Mapping[str, np.ndarray]

SUPPORTED = "DINOv2, Google's ViT, or ResNet-18 to ResNet-152"

_TIMM_DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
_TIMM_TRAINING_ARGS = {"num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"}
_MODEL_PREFIX = re.compile(r"^(vit|dinov2|resnet)\.")
# The tensors of a network's body, as against its heads and what only its training used.
_BODY = re.compile(r"(embed|encoder|layer|conv|bn)(?!.*(mask_token|num_batches_tracked))")
# Options that the Linen networks lack, at the only value that they compute.
_FIXED = {
    "vit": {"hidden_act": "gelu", "qkv_bias": True, "num_channels": 3},
    "dinov2": {"hidden_act": "gelu", "qkv_bias": True, "num_channels": 3},
    "resnet": {
        "hidden_act": "relu",
        "downsample_in_first_stage": False,
        "downsample_in_bottleneck": False,
        "num_channels": 3,
    },
}
_VIT_BLOCK = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "output": "attention.output.dense",
}


class Layout(NamedTuple):
    network: Pretrained
    convert: Callable[[Tensors], Tree]

    def params(self, tensors: Tensors) -> Tree:
        """The network's parameters. A tensor that they leave out would mean another network."""
        tracked = _Tracked({_MODEL_PREFIX.sub("", name): value for name, value in tensors.items()})
        params = self.convert(tracked)
        if unused := sorted(filter(_BODY.match, tracked.keys() - tracked.used)):
            raise Unsupported(f"a network with the extra tensor {unused[0]}")
        return params


class _Tracked(dict[str, np.ndarray]):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__(tensors)
        self.used: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self.used.add(name)
        return super().__getitem__(name)


class Unsupported(Exception):
    """Its message says what the network is."""


def read_layout(config: Json, processor: Callable[[], Json]) -> Layout:
    """Reads a `config.json` and, for `transformers`, its `preprocessor_config.json`."""
    if config.get("architecture") in _TIMM_DEPTHS:
        return _timm_resnet(config)
    if (kind := config.get("model_type")) not in _FIXED:
        raise Unsupported(f"a {kind or config.get('architecture') or 'unknown'} model")
    for option, value in _FIXED[kind].items():
        if config.get(option, value) != value:
            raise Unsupported(f"a {kind} with {option}={config[option]}")
    options = processor()
    architecture, convert = (_transformers_resnet if kind == "resnet" else _transformers_vit)(config)
    return Layout(Pretrained(architecture, _preprocessing(options), *_pixel_statistics(options)), convert)


def _pixel_statistics(options: Json) -> list[tuple[float, ...]]:
    """The mean and the deviation that standardise pixels from 0 to 1 as the processor does."""
    white = 255 * (options.get("rescale_factor", 1 / 255) if options.get("do_rescale", True) else 1)
    normalises = options.get("do_normalize", True)
    statistics = (options["image_mean"], options["image_std"]) if normalises else (0, 1)
    return [tuple((np.broadcast_to(each, 3) / white).tolist()) for each in statistics]


def _preprocessing(options: Json) -> ImageInputs:
    def side(size: int | Json) -> int:
        if isinstance(size, int):
            return size
        return size.get("shortest_edge") or _square(size["height"], size["width"])

    size, crop = side(options["size"]), None
    if options.get("do_center_crop"):
        size, crop = side(options["crop_size"]), side(options["crop_size"]) / size
    elif size < 384:  # From there on, the processor that has this option ignores it.
        crop = options.get("crop_pct")
    resample = Image.Resampling(options.get("resample", Image.Resampling.BILINEAR)).name.lower()
    return ImageInputs(size, crop=crop, resample=resample)


def _square(height: int, width: int) -> int:
    if height != width:
        raise Unsupported(f"a network for images of {height}x{width}, which are not square")
    return height


def _transformers_vit(config: Json) -> tuple[ViT, Callable[[Tensors], Tree]]:
    width, patch, gated = config["hidden_size"], config["patch_size"], config.get("use_swiglu_ffn", False)
    is_dino = config["model_type"] == "dinov2"
    hidden = int(width * config["mlp_ratio"]) if is_dino else config["intermediate_size"]
    vit = ViT(
        width,
        config["num_hidden_layers"],
        config["num_attention_heads"],
        (2 * hidden // 3 + 7) // 8 * 8 if gated else hidden,
        patch,
        config["image_size"] // patch,
        config["layer_norm_eps"],
        layer_scale=is_dino,
        gated=gated,
    )
    return vit, functools.partial(_vit_params, vit)


def _vit_params(vit: ViT, tensors: Tensors) -> Tree:
    norms, mlp = ("layernorm_before", "layernorm_after"), ("intermediate.dense", "output.dense")
    if vit.layer_scale:
        norms, mlp = (
            ("norm1", "norm2"),
            ("mlp.weights_in", "mlp.weights_out") if vit.gated else ("mlp.fc1", "mlp.fc2"),
        )

    def dense(name: str) -> Tree:
        kernel = einops.rearrange(tensors[f"{name}.weight"], "out d ... -> (... d) out")
        return {"kernel": kernel, "bias": tensors[f"{name}.bias"]}

    def norm(name: str) -> Tree:
        return {"scale": tensors[f"{name}.weight"], "shift": tensors[f"{name}.bias"]}

    def block(prefix: str) -> Tree:
        layers = _VIT_BLOCK | dict(zip(("expand", "contract"), mlp, strict=True))
        params: Tree = {ours: dense(prefix + theirs) for ours, theirs in layers.items()}
        for number, theirs in enumerate(norms, 1):
            params[f"norm{number}"] = norm(prefix + theirs)
            if vit.layer_scale:
                params[f"gain{number}"] = tensors[f"{prefix}layer_scale{number}.lambda1"]
        return params

    positions = tensors["embeddings.position_embeddings"][0]
    stem = {
        "patches": dense("embeddings.patch_embeddings.projection"),
        "positions": positions[1:].reshape(vit.grid, vit.grid, -1),
        "class_token": tensors["embeddings.cls_token"][0, 0] + positions[0],
    }
    blocks = {f"block{index + 1}": block(f"encoder.layer.{index}.") for index in range(vit.depth)}
    return {"stem": stem, **blocks, "norm": norm("layernorm")}


def _transformers_resnet(config: Json) -> tuple[ResNet, Callable[[Tensors], Tree]]:
    widths, depths = tuple(config["hidden_sizes"]), tuple(config["depths"])
    resnet = ResNet(config["embedding_size"], widths, depths, bottleneck=config["layer_type"] == "bottleneck")

    def names(block: tuple[int, int] | None, layer: int | None) -> tuple[str, str]:
        prefix = "embedder.embedder"
        if block:
            part = "shortcut" if layer is None else f"layer.{layer}"
            prefix = f"encoder.stages.{block[0]}.layers.{block[1]}.{part}"
        return f"{prefix}.convolution", f"{prefix}.normalization"

    return resnet, functools.partial(_resnet_params, resnet, names)


def _timm_resnet(config: Json) -> Layout:
    if changed := sorted(config.get("model_args", {}).keys() - _TIMM_TRAINING_ARGS):
        raise Unsupported(f"a {config['architecture']} with its own {changed[0]}")
    options, bottleneck = config["pretrained_cfg"], config["architecture"] not in ("resnet18", "resnet34")
    widths = tuple(width * (4 if bottleneck else 1) for width in (64, 128, 256, 512))
    resnet = ResNet(64, widths, _TIMM_DEPTHS[config["architecture"]], bottleneck)

    def names(block: tuple[int, int] | None, layer: int | None) -> tuple[str, str]:
        if block is None:
            return "conv1", "bn1"
        prefix = f"layer{block[0] + 1}.{block[1]}"
        if layer is None:
            return f"{prefix}.downsample.0", f"{prefix}.downsample.1"
        return f"{prefix}.conv{layer + 1}", f"{prefix}.bn{layer + 1}"

    preprocessing = ImageInputs(
        _square(*options["input_size"][1:]), crop=options["crop_pct"], resample=options["interpolation"]
    )
    network = Pretrained(resnet, preprocessing, tuple(options["mean"]), tuple(options["std"]))
    return Layout(network, functools.partial(_resnet_params, resnet, names))


def _resnet_params(resnet: ResNet, names: Callable[..., tuple[str, str]], tensors: Tensors) -> Tree:
    """`names(block, layer)` gives a convolution's and its norm's. None means the stem, or the shortcut."""

    def layer(convolution: str, norm: str) -> Tree:
        scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + EPSILON)
        return {
            "kernel": einops.rearrange(tensors[f"{convolution}.weight"], "out d i j -> i j d out"),
            "scale": scale,
            "shift": tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * scale,
        }

    params = {"stem": layer(*names(None, None))}
    for number, block in enumerate(resnet.blocks, 1):
        layers = {f"layer{index + 1}": layer(*names(block, index)) for index in range(2 + resnet.bottleneck)}
        if f"{names(block, None)[0]}.weight" in tensors:
            layers["shortcut"] = layer(*names(block, None))
        params[f"block{number}"] = layers
    return params
