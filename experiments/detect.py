"""Finds defects in images, from good examples only.

fewshot detect --support=good --images=parts --output=scores.csv --heatmaps=heat
"""

import logging
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image

from fewshot_jax.classifier.patches import Finding, Inspector
from fewshot_jax.data.files.entries import read_bytes
from fewshot_jax.data.images.reading import decode
from fewshot_jax.errors import UserError
from fewshot_jax.runtime import tune_process
from fewshot_jax.runtime.command import run
from fewshot_jax.runtime.paths import user_path

from . import outputs
from .labelling import folders, network_flags
from .labelling.streaming import collect

SUPPORT = flags.DEFINE_string("support", None, "A folder of at least two images without defects.")
IMAGES = flags.DEFINE_string("images", None, "What to inspect: an image, or a folder of them at any depth.")
OUTPUT = flags.DEFINE_string("output", None, "The CSV file to write: path, score, anomalous.")
HEATMAPS = flags.DEFINE_string("heatmaps", None, "A new folder for the images, with what is unusual in red.")
THRESHOLD = flags.DEFINE_float(
    "threshold", None, "The highest normal score. The examples set the default.", 0
)
flags.adopt_module_key_flags(network_flags)

logger = logging.getLogger("experiments.detect")

_LONGEST_SIDE = 1024
_CLEAR, _FULL = 0.8, 1.5  # The red runs between these multiples of the threshold.
_OPACITY = 180


def main(argv: list[str]) -> None:
    del argv
    if not (SUPPORT.value and IMAGES.value and OUTPUT.value):
        raise UserError("Give all three of --support, --images and --output.")
    inputs = (SUPPORT.value, IMAGES.value)
    output = outputs.output_path(OUTPUT.value, "--output", outputs.ANOMALIES, inputs)
    folder = HEATMAPS.value and folders.empty_folder(HEATMAPS.value, "--heatmaps", inputs)
    tune_process(1)
    inspector = Inspector.open(
        network_flags.MODEL.value, network_flags.SIZE.value, network_flags.PRECISION.value
    )
    good, queries = (inspector.embedder.reader.unlabelled(user_path(each)) for each in inputs)
    inspector, names = inspector.learn(good.items), folders.FreeNames()
    threshold = inspector.threshold if THRESHOLD.value is None else THRESHOLD.value
    logger.info("About 1 in 20 images like the good examples score above %.4f.", inspector.threshold)
    header = ["path", "score", "anomalous", *["heatmap"] * bool(folder)]

    def row(index: int, finding: Finding | None) -> list[object]:
        path = queries.names[index]
        if finding is None:
            return [path, *[""] * len(header[1:])]
        cells: list[object] = [path, f"{finding.score:.4f}", int(finding.score > threshold)]
        if folder:
            cells.append(str(drawn := folder / names.free(Path(path).stem, ".jpg")))
            with outputs.replacing(drawn, "--heatmaps") as partial:
                folder.mkdir(parents=True, exist_ok=True)
                _overlay(path, finding.heat / max(threshold, 1e-6)).save(partial, "JPEG", quality=90)
        return cells

    def write(path: Path, rows: list[list[object]]) -> None:
        outputs.write_csv(path, header, rows)
        logger.info("Wrote %d rows to %s, %d anomalous.", len(rows), path, sum(each[2] == 1 for each in rows))

    write(output, collect(inspector.findings(queries.items), row, write, output))


def _overlay(path: str, heat: np.ndarray) -> Image.Image:
    """`heat` [rows, columns] is in multiples of the threshold."""
    image = decode(read_bytes(path), path).convert("RGB")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    mask = Image.fromarray(np.interp(heat, (_CLEAR, _FULL), (0, _OPACITY)).astype(np.uint8))
    image.paste("red", mask=mask.resize(image.size, Image.Resampling.BICUBIC))
    return image


if __name__ == "__main__":
    run(main)
