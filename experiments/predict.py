"""Labels a folder of images with a trained run and a few examples of each class.

fewshot predict --model=runs/npmaml --support=examples --images=unlabelled --output=labels.csv
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import flags
from tqdm.auto import tqdm

from experiments.command import run
from experiments.csv_file import output_path, write_csv
from fewshot_jax.classify import Classifier, fit_classifier
from fewshot_jax.data import Preprocessing, folders, images, trees
from fewshot_jax.errors import UserError
from fewshot_jax.model import Model
from fewshot_jax.runtime import tune_process

MODEL = flags.DEFINE_string("model", None, "The workdir of a run that was trained on similar images.")
SUPPORT = flags.DEFINE_string("support", None, "A folder with one folder of examples per class.")
IMAGES = flags.DEFINE_string("images", None, "A folder of images to label, searched at any depth.")
OUTPUT = flags.DEFINE_string("output", None, "The CSV file to write: path, label, confidence.")

logger = logging.getLogger("experiments.predict")

_BATCH = 32


def main(argv: list[str]) -> None:
    del argv
    if not (MODEL.value and SUPPORT.value and IMAGES.value and OUTPUT.value):
        raise UserError("Give --model=WORKDIR, --support=DIR, --images=DIR and --output=F.csv.")
    output = output_path(OUTPUT.value)
    tree = trees.folder_tree(Path(IMAGES.value).expanduser())
    if not (paths := [tree.describe(file) for file in tree.files if images.is_image_name(file)]):
        raise UserError(f"{tree.root} holds no images: give a folder that does.")
    entries = list(folders.folder_source(Path(SUPPORT.value).expanduser()).entries())
    tune_process()
    model = Model.load(MODEL.value)
    support = np.stack([images.read_image(entry.name, model.preprocessing) for entry in entries])
    classify = fit_classifier(model, support, [entry.label for entry in entries])
    write_csv(output, ("path", "label", "confidence"), _rows(paths, classify, model.preprocessing))
    logger.info("Wrote %d rows to %s.", len(paths), output)


def _rows(paths: list[str], classify: Classifier, preprocessing: Preprocessing) -> Iterator[tuple[str, ...]]:
    for start in tqdm(range(0, len(paths), _BATCH), "predict", unit_scale=_BATCH, unit="image", disable=None):
        batch, unreadable = paths[start : start + _BATCH], set()
        pixels = np.zeros((_BATCH, *preprocessing.shape), np.uint8)
        for index, path in enumerate(batch):
            try:
                pixels[index] = images.read_image(path, preprocessing)
            except UserError as error:
                logger.warning("%s", error)
                unreadable.add(path)
        for path, label, confidence in zip(batch, *classify(pixels), strict=False):
            yield (path, "", "") if path in unreadable else (path, label, f"{confidence:.4f}")


if __name__ == "__main__":
    run(main)
