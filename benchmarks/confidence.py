"""Sets the default classifier's mean confidence beside its accuracy, on folders of labelled images.

python -m benchmarks.confidence --datasets=steel,signs,tiles
"""

import collections

from absl import flags

from benchmarks import choose_default, features
from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.data.files import folders
from fewshot_jax.data.images.reading import IMAGES
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.model import Model
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.runtime.paths import user_path

DATASETS = flags.DEFINE_list(
    "datasets", None, "Folders with a folder of at least 15 images per class.", required=True
)

_MOST_WAYS, _SHOTS, _QUERIES, _TASKS = 5, (2, 5, 10), 5, 200


def main(argv: list[str]) -> None:
    del argv
    tune_process()
    model, rows = Model.load(choose_default.MODEL.value).using("auto"), list[choose_default.Row]()
    default = model.calibrated(choose_default.on_features(model.learner.head))
    for folder in map(user_path, DATASETS.value):
        files = collections.defaultdict(list)
        for entry in folders.folder_source(folder, IMAGES).entries():
            files[entry.label].append(entry.read())
        dataset = features.as_dataset(folder.name, "test", files, Embedder.of(model))
        shapes = {str(shots): Fixed(min(_MOST_WAYS, len(files)), shots, _QUERIES) for shots in _SHOTS}
        rows += choose_default.compare({"default": default}, [dataset], "test", _TASKS, shapes)
    choose_default.report("confidence", rows)


if __name__ == "__main__":
    run(main)
