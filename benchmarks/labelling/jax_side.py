"""This library, through `FewShotClassifier` with its cache off."""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

from benchmarks.labelling.job import Job
from benchmarks.protocol import Side, serve
from fewshot_jax import FewShotClassifier


class JaxSide(Side):
    def __init__(self, job: Job, form: str, shared: Path) -> None:
        self.platform, self.queries = jax.default_backend(), job.queries
        self.classifier = FewShotClassifier(job.model, cache=False, size=job.size, precision=job.precision)
        self.classifier.fit(job.examples, [path.parent.name for path in job.examples])

    def first(self) -> Mapping[str, np.ndarray]:
        self.work()
        return {"features": self.classifier.transform(self.queries[:1])}

    def work(self) -> int:
        return len(self.classifier.predict_proba(self.queries))


if __name__ == "__main__":
    serve(JaxSide, Job)
