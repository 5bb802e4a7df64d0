"""Opens pretrained networks, from the Hugging Face Hub or from a folder of the same files."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from fewshot_jax.errors import UserError
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.hub import resnets, transformers
from fewshot_jax.nets.hub.files import WEIGHTS, UnknownModel, json_of, path_of, tensors_of
from fewshot_jax.nets.hub.layouts import Layout, Unsupported
from fewshot_jax.nets.hub.network import Pretrained
from fewshot_jax.nets.text_tower import TextTower

__all__ = ["WEIGHTS", "Captions", "UnknownModel", "Weights", "describe", "holds_network", "pretrained"]

_PROCESSOR = "preprocessor_config.json"
_FAMILIES = {
    **dict.fromkeys(("vit", "dinov2", "dinov2_with_registers"), transformers.vit),
    **dict.fromkeys(transformers.WITH_TEXT, transformers.vision_tower),
    "resnet": resnets.from_transformers,
}
_SUPPORTED = "DINOv2, SigLIP, CLIP, Google's ViT, or ResNet-18 to ResNet-152"


def pretrained(name: str, blocks: int = 1) -> Backbone:
    """The named network with its weights. Only `penult`, its last `blocks` blocks, can adapt or train."""
    return describe(name).backbone(blocks, Weights(name))


def holds_network(folder: Path) -> bool:
    return any((folder / name).exists() for name in (WEIGHTS, _PROCESSOR, "pytorch_model.bin"))


def describe(name: str) -> Pretrained:
    """The named network's architecture and preprocessing, without fetching its weights."""
    return _layout(name).network


@dataclasses.dataclass(frozen=True)
class Weights:
    name: str

    def __call__(self) -> Tree:
        layout = _layout(self.name)
        with _explained(self.name), tensors_of(self.name) as tensors:
            params = layout.convert(tensors)
            tensors.require_body_used()
        return jax.tree.map(np.ascontiguousarray, params)


class Captions:
    """The text tower and the tokeniser of a CLIP or SigLIP model.

    Attributes:
        scale: What the model multiplies a cosine by to give a logit.
    """

    def __init__(self, name: str) -> None:
        import tokenizers  # Only here, as few models have a text tower.

        with _explained(name):
            self.tower = TextTower(transformers.text_sizes(json_of(name, "config.json")))
        with tensors_of(name) as tensors:
            self.params = transformers.text_params(self.tower.sizes, tensors)
            self.scale = float(np.exp(tensors["logit_scale"].item()))
        path, length = path_of(name, "tokenizer.json"), self.tower.sizes.length
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no narrower kind.
            raise UserError(f"{path} cannot be read ({error}): restore it.") from error
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # A name that spells one is only text.
        self._tokenizer.enable_truncation(length)
        self._tokenizer.enable_padding(pad_id=self._tokenizer.encode("").ids[-1], length=length)

    def ids(self, texts: list[str]) -> np.ndarray:
        """int [texts, length]"""
        return np.array([self._tokenizer.encode(text).ids for text in texts], np.int32)


def _layout(name: str) -> Layout:
    config = json_of(name, "config.json")
    with _explained(name):
        if config.get("architecture") in resnets.TIMM_DEPTHS:
            return resnets.from_timm(config)
        if (kind := config.get("model_type")) not in _FAMILIES:
            raise Unsupported(f"a {kind or config.get('architecture') or 'unknown'} model")
        return _FAMILIES[kind](config, json_of(name, _PROCESSOR))


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as what:
        raise UserError(f"{name} is {what}: choose {_SUPPORTED}.") from None
    except KeyError as error:
        raise UserError(f"The config of {name} lacks {error}: restore its original files.") from error
