"""The learner and the episodes that a config describes."""

import dataclasses
import inspect
from typing import Any

import jax.numpy as jnp
from ml_collections import ConfigDict

from fewshot_jax import methods
from fewshot_jax.data.sampling import EpisodeShape, Variable, fixed_shape
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.learners import Composed
from fewshot_jax.nets import Backbone, audio_conv4, conv1d, conv4, hub, mlp, residual_mlp, resnet12
from fewshot_jax.nets.language_model import LanguageModel
from fewshot_jax.nets.own import from_file
from fewshot_jax.runtime.user_code import names_code
from fewshot_jax.targets import Target
from fewshot_jax.targets.base import require_kind

_BY_WIDTH = {
    "resnet12": resnet12,
    "conv1d": conv1d,
    "audio_conv4": audio_conv4,
    "mlp": mlp,
    "residual_mlp": residual_mlp,
}
BACKBONES = ("conv4", *_BY_WIDTH)  # Those that are trained from scratch.


def compose(method: str, backbone: Backbone, norm: str, mirror: bool = False, **options: Any) -> Any:
    """The named method's learner, adapting nothing that the backbone freezes."""
    if not isinstance(learner := methods.find(method)(backbone, norm, **options), Composed):
        return learner
    return dataclasses.replace(
        learner, adapts=backbone.confine(learner.adapts), mirror=mirror or learner.mirror
    )


def build_learner(config: ConfigDict, backbone: Backbone | None = None) -> Any:
    """With `backbone`, that stands in for the config's."""
    options = config.method.to_dict()
    name = options.pop("name")
    parameters = inspect.signature(methods.find(name)).parameters
    for key, value in options.items():
        if key not in parameters:
            raise UserError(f"{name} no longer takes {key}, which this run set: restore that option.")
        if isinstance(parameters[key].default, tuple):
            options[key] = tuple(part.strip() for part in value.split(",") if part.strip())
    backbone, options["mirror"] = backbone or build_backbone(config), config.model.mirror
    if not is_pretrained(config.model.backbone):
        return compose(name, backbone, config.model.norm, **options)
    # These backbones measure nothing, so every normalisation is the same. Under `running`, evaluation
    # embeds each input once.
    learner = compose(name, backbone, "support", **options)
    if isinstance(learner, Composed) and isinstance(backbone.architecture, LanguageModel):
        raise UserError(f"{config.model.backbone} is a language model: start from configs/meta_icl.py.")
    can_embed_once = isinstance(learner, Composed) and not learner.inner.meta_gradient.perturbs_params
    return dataclasses.replace(learner, norm="running") if can_embed_once else learner


def is_pretrained(backbone: str) -> bool:
    return backbone not in BACKBONES and not names_code(backbone)


def build_backbone(config: ConfigDict) -> Backbone:
    model = config.model
    if model.backbone in _BY_WIDTH:
        return _BY_WIDTH[model.backbone](model.filters)
    if names_code(model.backbone):
        return from_file(model.backbone, model.blocks)
    if is_pretrained(model.backbone):
        try:
            return hub.pretrained(model.backbone, model.blocks)
        except hub.UnknownModel as error:
            raise UserError(
                f"Unknown model.backbone {model.backbone!r}: choose from {', '.join(BACKBONES)}, or give a "
                "Hugging Face name, a folder of weights or FILE.py:NAME."
            ) from error
    paths, dtypes = {"auto": None, "tuned": True, "plain": False}, {"float32": None, "bfloat16": jnp.bfloat16}
    require_choice("model.conv", model.conv, paths)
    require_choice("model.dtype", model.dtype, dtypes)
    return conv4(model.filters, tuned=paths[model.conv], dtype=dtypes[model.dtype], pools=model.pools)


def build_shape(config: ConfigDict, target: Target) -> EpisodeShape:
    task = config.task
    if task.variable:
        require_kind(target, Variable.targets, "task.variable")
        return Variable(task.min_ways, task.max_ways, task.max_support, task.max_queries)
    return fixed_shape(target, task.ways, task.shots, task.queries, task.label_noise)
