"""This library, through `FewShotClassifier` with its cache off."""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

from benchmarks.labelling.job import Job
from benchmarks.protocol import Side, serve
from fewshot_jax import FewShotClassifier, Model


class JaxSide(Side):
    def __init__(self, job: Job, form: str, shared: Path) -> None:
        self.platform, self.queries = jax.default_backend(), job.queries
        self.classifier = FewShotClassifier(
            Model.load(job.model).at(job.size, job.precision), "auto", cache=False
        )
        self.classifier.fit(job.examples, [path.parent.name for path in job.examples])

    def first(self) -> Mapping[str, np.ndarray]:
        self.work()
        return {"features": self.classifier._embedder.all(self.queries[:1], "", False)[:, :384]}

    def work(self) -> int:
        return len(self.classifier.predict_proba(self.queries))


if __name__ == "__main__":
    serve(JaxSide, Job)
