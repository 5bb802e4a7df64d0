"""Meta-Curvature: learned matrices transform the gradient."""

from ml_collections import ConfigDict

from fewshot_jax.config import ESC50_STEPS, MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "meta_curvature",
        preset,
        default={"method.steps": 1, "method.rate": 0.4},
        paper={**MAML_PAPER, "model.filters": 128, "augment.crop": True, "augment.flip": True},
        esc50={**ESC50_STEPS, "method.first_order": True},
        sinusoid={"method.steps": 1},
    )
