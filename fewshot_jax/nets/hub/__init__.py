"""Opens pretrained networks, from the Hugging Face Hub or from a folder of the same files."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fewshot_jax.errors import UserError
from fewshot_jax.nets import tokeniser
from fewshot_jax.nets.backbone import Backbone, Tree
from fewshot_jax.nets.hub import language_models, resnets, sentences, transformers, whispers
from fewshot_jax.nets.hub.files import WEIGHTS, UnknownModel, json_of, path_of, tensors_of
from fewshot_jax.nets.hub.layouts import Layout, Unsupported
from fewshot_jax.nets.hub.network import Pretrained
from fewshot_jax.nets.text_tower import TextTower

__all__ = [
    "SENTENCE_ENCODER",
    "WEIGHTS",
    "Captions",
    "UnknownModel",
    "Weights",
    "describe",
    "encoding_record",
    "holds_network",
    "pretrained",
]

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # The default for texts.
_PROCESSOR = "preprocessor_config.json"
_FAMILIES = {
    **dict.fromkeys(("vit", "dinov2", "dinov2_with_registers"), transformers.vit),
    **dict.fromkeys(transformers.WITH_TEXT, transformers.vision_tower),
    "resnet": resnets.from_transformers,
    "whisper": whispers.encoder,
}
_SUPPORTED = (
    "DINOv2, SigLIP, CLIP, Google's ViT, ResNet-18 to ResNet-152, BERT's family, MPNet, GPT-2, Llama "
    "or Whisper"
)


def pretrained(name: str, blocks: int = 1) -> Backbone:
    """The named network with its weights. Only `penult`, its last `blocks` blocks, can adapt or train."""
    return describe(name).backbone(blocks, Weights(name))


def holds_network(folder: Path) -> bool:
    return any((folder / name).exists() for name in (WEIGHTS, _PROCESSOR, "pytorch_model.bin"))


def describe(name: str) -> Pretrained:
    """The named network's architecture and preprocessing, without fetching its weights."""
    return _layout(name).network


def encoding_record(name: str) -> dict[str, Any]:
    """The record of the encoding that the named network needs."""
    return _layout(name).encoding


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
        with _explained(name):
            self.tower = TextTower(transformers.text_sizes(json_of(name, "config.json")))
        with tensors_of(name) as tensors:
            self.params = transformers.text_params(self.tower.sizes, tensors)
            self.scale = float(np.exp(tensors["logit_scale"].item()))
        self._tokeniser = tokeniser.unpacked(tokeniser.packed(path_of(name, "tokenizer.json")))

    def ids(self, texts: Sequence[str]) -> np.ndarray:
        """int [texts, length], cut short or filled up with the end token."""
        length, found = self.tower.sizes.length, (self._tokeniser.encode(text).ids for text in texts)
        return np.array([(ids[: length - 1] + ids[-1:] * length)[:length] for ids in found], np.int32)


def _layout(name: str) -> Layout:
    config = json_of(name, "config.json")
    with _explained(name):
        if config.get("architecture") in resnets.TIMM_DEPTHS:
            return resnets.from_timm(config)
        if (kind := config.get("model_type")) in sentences.FAMILIES:
            return sentences.encoder(name, config)
        if kind in language_models.FAMILIES:
            return language_models.layout(name, config)
        if kind not in _FAMILIES:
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
