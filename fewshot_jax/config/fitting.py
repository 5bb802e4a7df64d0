"""Defaults that follow other keys. A value that the user assigns stays as it is."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config.base import completed
from fewshot_jax.config.build import BACKBONES, build_learner, is_pretrained
from fewshot_jax.config.history import Origin, origins
from fewshot_jax.data.sources import shared_format
from fewshot_jax.errors import UserError
from fewshot_jax.methods import METHODS, Composed

# Keys that count training steps.
SCHEDULE = ("train.halve_every", "train.decay_steps", "method.first_order_for", "method.every_step_for")
FINE_TUNING_RATE = 1e-5
FIXED_STATISTICS_RATE = 0.01


def fitted(config: ConfigDict) -> ConfigDict:
    """A plain and complete copy, with `fitted_defaults`."""
    copy = completed(config.to_dict())
    copy.update_from_flattened_dict(fitted_defaults(config))
    return copy


def fitted_defaults(config: ConfigDict) -> dict[str, Any]:
    """Values that suit this config, for the keys that follow others."""
    preset = {key: origin for key, origin in origins(config).items() if origin.context}
    copy, found = completed(config.to_dict()), dict[str, Any]()
    for rule in (_backbone, _schedule, _backbone_rate, _prototypes, _inner_rate):
        copy.update_from_flattened_dict(found := found | rule(copy, preset))
    return found


def _backbone(config: ConfigDict, preset: Mapping[str, Origin]) -> dict[str, str]:
    """One that takes the data's inputs. But settings for one kind of target do not carry over to another."""
    origin, backbone = preset.get("model.backbone"), config.model.backbone
    if not origin or backbone not in BACKBONES:
        return {}
    encoding, target = shared_format(config.data.name)
    if backbone in encoding.backbones:
        return {}
    if target.preset:
        raise UserError(
            f"{config.data.name} has {target.kind}: start from a config's :{target.preset} preset."
        )
    return {"model.backbone": encoding.backbones[0]}


def _schedule(config: ConfigDict, preset: Mapping[str, Origin]) -> dict[str, int]:
    """It stretches with the run. A method's own defaults are its paper's, and know no length."""
    return {
        key: config[key] and max(1, round(config[key] * config.train.steps / origin.context["train.steps"]))
        for key, origin in preset.items()
        if key in SCHEDULE and (origin.is_chosen or key.startswith("train."))
    }


def _backbone_rate(config: ConfigDict, preset: Mapping[str, Origin]) -> dict[str, float]:
    """A rate that suits training from scratch would wipe out pretrained weights."""
    keys = ("train.learning_rate", "train.backbone_rate")
    from_scratch = all(
        key in preset and not is_pretrained(preset[key].context["model.backbone"]) for key in keys
    )
    is_needed = from_scratch and is_pretrained(config.model.backbone) and not config.train.backbone_rate
    return {"train.backbone_rate": FINE_TUNING_RATE} if is_needed else {}


def _prototypes(config: ConfigDict, preset: Mapping[str, Origin]) -> dict[str, float]:
    """A pretrained network's features and gradients come at any scale, so both are given one."""
    if not is_pretrained(config.model.backbone) or config.method.name not in METHODS:
        return {}
    wanted = {"method.length": 3.0 if config.method.get("squared") else 10.0}
    wanted |= {"method.radius": 0.01} if "method.rate" in preset else {}
    unset = [key for key in wanted if key in preset and not config[key]]
    return {key: wanted[key] for key in unset if not is_pretrained(preset[key].context["model.backbone"])}


def _inner_rate(config: ConfigDict, preset: Mapping[str, Origin]) -> dict[str, float]:
    """Large steps on the body rely on normalising again after each, which fixed statistics do not."""

    def has_fixed_statistics(settings: Any) -> bool:
        return settings["model.norm"] == "running" or is_pretrained(settings["model.backbone"])

    origin = preset.get("method.rate")
    if not origin or has_fixed_statistics(origin.context) or not has_fixed_statistics(config):
        return {}
    if type(learner := build_learner(config)) is not Composed:  # Others mean other things by their rate.
        return {}
    adapts_body = learner.steps and any(not pattern.startswith("head") for pattern in learner.adapts)
    if not adapts_body or config.method.get("radius") or config.method.rate <= FIXED_STATISTICS_RATE:
        return {}
    if is_pretrained(config.model.backbone):
        return {"method.rate": FIXED_STATISTICS_RATE}
    if learner.backbone.normalises:
        raise UserError(
            "This method's steps wreck the features under running statistics: use model.norm=support, or "
            f"choose method.rate yourself ({FIXED_STATISTICS_RATE} suits NP-MAML)."
        )
    return {}
