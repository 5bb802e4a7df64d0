"""Few-shot learning in JAX: NP-MAML and the field's other methods, composed of shared parts."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshot_jax.classifier.detector import AnomalyDetector
    from fewshot_jax.classifier.estimator import FewShotClassifier
    from fewshot_jax.config import base_config
    from fewshot_jax.data import from_arrays, from_features, from_tasks, from_texts, load_dataset
    from fewshot_jax.errors import UserError
    from fewshot_jax.experiment.quickstart import train
    from fewshot_jax.heads import Head
    from fewshot_jax.learner import Learner
    from fewshot_jax.learners import Composed
    from fewshot_jax.model import Model

__version__ = "0.2.0"
__all__ = [
    "AnomalyDetector",
    "Composed",
    "FewShotClassifier",
    "Head",
    "Learner",
    "Model",
    "UserError",
    "base_config",
    "from_arrays",
    "from_features",
    "from_tasks",
    "from_texts",
    "load_dataset",
    "train",
]

# Each name is imported when it is first used, since JAX and scikit-learn take seconds.
_MODULES = {
    "AnomalyDetector": "classifier.detector",
    "Composed": "learners",
    "FewShotClassifier": "classifier.estimator",
    "Head": "heads",
    "Learner": "learner",
    "Model": "model",
    "UserError": "errors",
    "base_config": "config",
    "train": "experiment.quickstart",
} | dict.fromkeys(("from_arrays", "from_features", "from_tasks", "from_texts", "load_dataset"), "data")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
