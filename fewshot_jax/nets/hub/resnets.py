"""How `transformers` and `timm` describe their ResNets and name the weights."""

import functools
from collections.abc import Callable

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
    square,
)
from fewshot_jax.nets.hub.network import ImageInputs, Pretrained
from fewshot_jax.nets.norm import EPSILON
from fewshot_jax.nets.resnet import ResNet

TIMM_DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
_TIMM_TRAINING_ARGS = {"num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"}


def from_transformers(config: Json, processor: Json) -> Layout:
    strides = {"downsample_in_first_stage": False, "downsample_in_bottleneck": False}
    require_options(config, "resnet", hidden_act="relu", num_channels=3, **strides)
    widths, depths = tuple(config["hidden_sizes"]), tuple(config["depths"])
    resnet = ResNet(config["embedding_size"], widths, depths, bottleneck=config["layer_type"] == "bottleneck")

    def names(block: tuple[int, int] | None, layer: int | None) -> tuple[str, str]:
        prefix = "embedder.embedder"
        if block:
            part = "shortcut" if layer is None else f"layer.{layer}"
            prefix = f"encoder.stages.{block[0]}.layers.{block[1]}.{part}"
        return f"{prefix}.convolution", f"{prefix}.normalization"

    return image_layout(processed(resnet, processor), functools.partial(_resnet_params, resnet, names))


def from_timm(config: Json) -> Layout:
    if changed := sorted(config.get("model_args", {}).keys() - _TIMM_TRAINING_ARGS):
        raise Unsupported(f"a {config['architecture']} with its own {changed[0]}")
    options, bottleneck = config["pretrained_cfg"], config["architecture"] not in ("resnet18", "resnet34")
    widths = tuple(width * (4 if bottleneck else 1) for width in (64, 128, 256, 512))
    resnet = ResNet(64, widths, TIMM_DEPTHS[config["architecture"]], bottleneck)

    def names(block: tuple[int, int] | None, layer: int | None) -> tuple[str, str]:
        if block is None:
            return "conv1", "bn1"
        prefix = f"layer{block[0] + 1}.{block[1]}"
        if layer is None:
            return f"{prefix}.downsample.0", f"{prefix}.downsample.1"
        return f"{prefix}.conv{layer + 1}", f"{prefix}.bn{layer + 1}"

    preprocessing = ImageInputs(
        square(*options["input_size"][1:]), crop=options["crop_pct"], resample=options["interpolation"]
    )
    network = Pretrained(resnet, preprocessing, tuple(options["mean"]), tuple(options["std"]))
    return image_layout(network, functools.partial(_resnet_params, resnet, names))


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
