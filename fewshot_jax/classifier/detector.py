"""The anomaly detector, with scikit-learn's interface."""

import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fewshot_jax.classifier.embedder import readable
from fewshot_jax.classifier.patches import Finding, Inspector


class AnomalyDetector(BaseEstimator):
    """Finds defects in images, from good examples only. Images are what `FewShotClassifier` takes.

    Args:
        model: A pretrained network's Hugging Face name or folder. By default it is DINOv2-small.
        threshold: The score above which an image is anomalous. By default the examples set it.
        size: The side that images are resized to. A larger one finds smaller defects, and is slower.
        precision: As in `FewShotClassifier`.

    Attributes:
        threshold_: The score that about 1 in 20 good images exceed.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        threshold: float | None = None,
        size: int | None = None,
        precision: str = "auto",
    ) -> None:
        self.model, self.threshold, self.size, self.precision = model, threshold, size, precision

    def fit(self, X: Any, y: None = None) -> Self:
        """Learns what is normal from at least two good images."""
        blank = Inspector.open(self.model, self.size, self.precision)
        self._inspector = blank.learn(blank.embedder.reader.items(X))
        self.threshold_ = self._inspector.threshold
        return self

    def scores(self, X: Any) -> np.ndarray:
        """[images]. The higher, the more anomalous."""
        return np.array([each.score for each in self._findings(X)])

    def predict(self, X: Any) -> np.ndarray:
        """bool [images]: True for an anomalous one."""
        return self.scores(X) > (self.threshold_ if self.threshold is None else self.threshold)

    def heat_maps(self, X: Any) -> np.ndarray:
        """[images, rows, columns], over the whole image: each patch's distance from the nearest good one."""
        return np.array([each.heat for each in self._findings(X)])

    def _findings(self, X: Any) -> Iterator[Finding]:
        check_is_fitted(self)
        return readable(self._inspector.findings(self._inspector.embedder.reader.items(X)))
