"""The pictures that every side labels. This module imports neither JAX nor PyTorch."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES, SHOTS = 10, 5


@dataclasses.dataclass(frozen=True)
class Job:
    """Calls that each label `count` JPEG files of a `folder`, by a classifier that is fitted already."""

    model: str
    folder: str
    precision: str
    count: int
    size: int | None = None

    @property
    def examples(self) -> list[Path]:
        return sorted(Path(self.folder).glob("support/*/*"))

    @property
    def queries(self) -> list[Path]:
        return sorted(Path(self.folder).glob("images/*"))[: self.count]


def write_photographs(folder: Path, queries: int, seed: int = 0) -> None:
    """Fills `support` and `images` with different crops of two photographs, of 500 x 375 pixels."""
    from sklearn.datasets import load_sample_images  # Only here, as the timed sides do without it.

    paths = [folder / f"support/{index % CLASSES}/{index}.jpg" for index in range(CLASSES * SHOTS)]
    paths += [folder / f"images/{index}.jpg" for index in range(queries)]
    random, photographs = np.random.default_rng(seed), load_sample_images().images
    for index, path in enumerate(paths):
        left, top = random.integers((140, 52))
        path.parent.mkdir(parents=True, exist_ok=True)
        crop = Image.fromarray(photographs[index % 2][top : top + 375, left : left + 500])
        crop.save(path, quality=90, comment=f"{seed} {index}")  # No two files are equal, so all are embedded.
