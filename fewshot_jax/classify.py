"""Labelling images that are preprocessed already. For pictures of any kind, see `FewShotClassifier`."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from fewshot_jax.classifier.estimator import FewShotClassifier
from fewshot_jax.data import Preprocessing
from fewshot_jax.model import Model

# uint8 [n, size, size, channels] -> (each image's class name, the probability of that class)
Classifier = Callable[[np.ndarray], tuple[list[str], np.ndarray]]


def fit_classifier(model: Model, images: np.ndarray, labels: Sequence[str]) -> Classifier:
    """Adapts `model` to `images`, which `read_image` has read with `model.preprocessing`."""
    unchanged = Preprocessing(images.shape[1], images.shape[-1])
    classifier = FewShotClassifier(dataclasses.replace(model, encoding=unchanged), cache=False)
    classifier.fit(images, labels)

    def classify(queries: np.ndarray) -> tuple[list[str], np.ndarray]:
        probabilities = classifier.predict_proba(queries)
        return classifier.classes_[probabilities.argmax(axis=1)].tolist(), probabilities.max(axis=1)

    return classify
