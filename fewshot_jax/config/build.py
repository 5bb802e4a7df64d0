"""The learner and the episodes that a config describes."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from ml_collections import ConfigDict

from fewshot_jax.data.regression import is_regression
from fewshot_jax.data.sampling import EpisodeShape, Fixed, Points, Variable
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.methods import METHODS, Composed
from fewshot_jax.nets import Backbone, conv4, hub, resnet12
from fewshot_jax.nets.mlp import mlp
from fewshot_jax.nets.own import from_file, names_code

BACKBONES = ("conv4", "resnet12", "mlp")  # Those that are trained from scratch.


def compose(method: str, backbone: Backbone, norm: str, mirror: bool = False, **options: Any) -> Composed:
    """The named method, adapting nothing that the backbone freezes."""
    learner = METHODS[method](backbone, norm, **options)
    return dataclasses.replace(learner, adapts=backbone.confine(learner.adapts), mirror=mirror)


def build_learner(config: ConfigDict, backbone: Backbone | None = None) -> Composed:
    options = config.method.to_dict()
    name = options.pop("name")
    require_choice("method", name, METHODS)
    if "adapts" in options:
        options["adapts"] = tuple(pattern.strip() for pattern in options["adapts"].split(","))
    backbone, norm = backbone or build_backbone(config), config.model.norm
    options["mirror"] = config.model.mirror
    if not is_pretrained(config.model.backbone):
        return compose(name, backbone, norm, **options)
    # These backbones measure nothing, so every normalisation is the same. Under `running`, evaluation
    # embeds each image once.
    learner = compose(name, backbone, "support", **options)
    return (
        learner
        if learner.inner.meta_gradient.perturbs_params
        else dataclasses.replace(learner, norm="running")
    )


def is_pretrained(backbone: str) -> bool:
    return backbone not in BACKBONES and not names_code(backbone)


def build_backbone(config: ConfigDict) -> Backbone:
    model = config.model
    if model.backbone == "mlp":
        return mlp(model.filters)
    if names_code(model.backbone):
        return from_file(model.backbone, model.blocks)
    if is_regression(config.data.name):
        raise UserError(f"{config.data.name} is for regression: start from a config's :sinusoid preset.")
    if model.backbone == "resnet12":
        return resnet12(model.filters)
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


def build_shape(config: ConfigDict) -> EpisodeShape:
    task, regression = config.task, is_regression(config.data.name)
    if task.variable:
        if regression or task.label_noise:
            raise UserError("Variable episodes are for classes with true labels: unset task.variable.")
        return Variable(task.min_ways, task.max_ways, task.max_support, task.max_queries)
    if regression:
        return Points(task.shots, task.queries, task.label_noise)
    return Fixed(task.ways, task.shots, task.queries, task.label_noise)
