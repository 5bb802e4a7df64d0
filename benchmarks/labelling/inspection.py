"""The anomaly detector on a folder of class folders, of which one is called `good`.

python -m benchmarks.labelling.inspection --dataset=tiles
"""

from pathlib import Path

import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

from benchmarks.results import report
from fewshot_jax import AnomalyDetector
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run

DATASET = flags.DEFINE_string("dataset", None, "The folder.", required=True)
DRAWS = flags.DEFINE_integer("draws", 4, "How many sets of good examples to try. They share no image.", 1)

_EXAMPLES = 10


def main(argv: list[str]) -> None:
    del argv
    tune_process(1)
    files = np.array(sorted(Path(DATASET.value).glob("*/*")))
    is_defective = np.array([each.parent.name != "good" for each in files])
    good, rows = np.random.default_rng(0).permutation(files[~is_defective]), []
    for examples in good[: DRAWS.value * _EXAMPLES].reshape(-1, _EXAMPLES):
        detector, tested = AnomalyDetector(precision="float32").fit(examples), ~np.isin(files, examples)
        scores, truth = detector.scores(files[tested]), is_defective[tested]
        flagged = scores > detector.threshold_
        rows.append(
            {
                "auroc": round(roc_auc_score(truth, scores), 3),
                "defective": truth.sum(),
                "defective_flagged": flagged[truth].sum(),
                "good": (~truth).sum(),
                "good_flagged": flagged[~truth].sum(),
            }
        )
    report("labelling-inspection", rows)


if __name__ == "__main__":
    run(main)
