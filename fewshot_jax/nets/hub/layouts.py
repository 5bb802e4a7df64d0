"""What the families of pretrained networks share in how PyTorch libraries describe and store them."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fewshot_jax.nets.backbone import Tree
from fewshot_jax.nets.hub.network import ImageInputs, Pretrained
from fewshot_jax.nets.resnet import ResNet
from fewshot_jax.nets.vit import ViT

Json = Mapping[str, Any]

_MODEL_PREFIX = re.compile(
    r"^(vit|dinov2|dinov2_with_registers|resnet|clip|siglip|bert|distilbert|roberta|mpnet|model|transformer(?=\.(w|h\.|ln_f)))\."
)
# The tensors of a network's body, as against its heads and what only its training used.
_BODY = re.compile(
    r"(embed|encoder|layer|conv|bn|vision_model)(?!.*(mask_token|num_batches_tracked|position_ids))"
)


class Unsupported(Exception):
    """Its message says what the network is."""


class Tensors:
    """A file's tensors, read as they are needed."""

    def __init__(self, names: Collection[str], read: Callable[[str], np.ndarray]) -> None:
        self._names, self._read = {_MODEL_PREFIX.sub("", name): name for name in names}, read
        self._used: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> np.ndarray:
        self._used.add(name)
        return np.asarray(self._read(self._names[name]), np.float32)

    def pass_over(self, prefix: str) -> None:
        """The tensors whose names start so may stay unused."""
        self._used.update(name for name in self._names if name.startswith(prefix))

    def require_body_used(self) -> None:
        """A tensor that the parameters leave out would mean another network."""
        if unused := sorted(filter(_BODY.match, self._names.keys() - self._used)):
            raise Unsupported(f"a network with the extra tensor {unused[0]}")


class Layout(NamedTuple):
    network: Pretrained
    convert: Callable[[Tensors], Tree]
    encoding: dict[str, Any]  # As `Encoding.record` gives it.


def image_layout(network: Pretrained, convert: Callable[[Tensors], Tree]) -> Layout:
    """With the publisher's resizing, on the whole picture. Its crop would hide a subject at one side."""
    resizing = network.preprocessing
    assert resizing is not None
    return Layout(network, convert, {"kind": "images", "size": resizing.size, "resample": resizing.resample})


def require_options(config: Json, kind: str, **values: Any) -> None:
    """The options that the Linen network lacks must have the only values that it computes."""
    for option, value in values.items():
        if config.get(option, value) != value:
            raise Unsupported(f"a {kind} with {option}={config[option]}")


def processed(architecture: ViT | ResNet, options: Json) -> Pretrained:
    """The network behind the image processor of `transformers` that has these options."""
    mean, deviation = _pixel_statistics(options)
    return Pretrained(architecture, _preprocessing(options), mean, deviation)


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
        return size.get("shortest_edge") or square(size["height"], size["width"])

    size, crop = side(options["size"]), None
    if options.get("do_center_crop"):
        size, crop = side(options["crop_size"]), side(options["crop_size"]) / size
    elif size < 384:  # From there on, the processor that has this option ignores it.
        crop = options.get("crop_pct")
    resample = Image.Resampling(options.get("resample", Image.Resampling.BILINEAR)).name.lower()
    return ImageInputs(size, crop=crop, resample=resample)


def square(height: int, width: int) -> int:
    if height != width:
        raise Unsupported(f"a network for images of {height}x{width}, which are not square")
    return height
