"""First-order MAML."""

from ml_collections import ConfigDict

from fewshot_jax.config import ESC50_STEPS, MAML_PAPER, base_config


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "fomaml",
        preset,
        default={"method.steps": 2, "method.rate": 0.2},
        paper={**MAML_PAPER, "method.test_steps": 10},
        esc50=ESC50_STEPS,
        sinusoid={"method.steps": 1},
    )
