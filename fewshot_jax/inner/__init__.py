"""Adaptation by gradient steps."""

from fewshot_jax.inner.loop import SGD, InnerLoop, first_order, unrolled
from fewshot_jax.inner.losses import InnerLoss, Repulsion, prediction_error

__all__ = ["SGD", "InnerLoop", "InnerLoss", "Repulsion", "first_order", "prediction_error", "unrolled"]
