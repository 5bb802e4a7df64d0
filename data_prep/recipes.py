"""What each benchmark consists of, and where it is published."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fewshot_jax.data import BENCHMARKS
from fewshot_jax.data.audio import loading as audio
from fewshot_jax.data.audio.reading import CLIPS
from fewshot_jax.data.files.entries import FileKind
from fewshot_jax.data.images.reading import IMAGES
from fewshot_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str
    title: str
    classes: Mapping[str, Any]  # By split: their names, or each name with its number in the source.
    class_size: int | None  # None where classes differ in size.
    downloads: Mapping[str, str | None]  # URL to SHA-256, where one is published.
    kind: FileKind = IMAGES

    @functools.cached_property
    def split_of(self) -> dict[str, str]:
        return {label: split for split, labels in self.classes.items() for label in labels}

    def edition(self, class_sizes: Sequence[int]) -> str:
        return cub_edition(class_sizes) if self.name == "cub" else self.title


_OMNIGLOT_URL = "https://github.com/brendenlake/omniglot/raw/master/python/images_{}.zip"
_OMNIGLOT = {
    _OMNIGLOT_URL.format("background"): "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    _OMNIGLOT_URL.format("evaluation"): "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
}
_MINI_IMAGENET = dict.fromkeys(
    f"https://zenodo.org/record/7978538/files/mini-imagenet-cache-{split}.pkl"
    for split in ("train", "validation", "test")
)
_CIFAR = {
    "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz": (
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
    )
}
_CUB = {
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1": (
        "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081"
    )
}
_RECIPES: dict[str, tuple[str, int | None, Mapping[str, str | None]]] = {
    "omniglot": ("Omniglot (Vinyals split)", 20, _OMNIGLOT),
    "mini_imagenet": ("miniImageNet (Ravi split)", 600, _MINI_IMAGENET),
    "fc100": ("FC100", 600, _CIFAR),
    "cifar_fs": ("CIFAR-FS", 600, _CIFAR),
    "cub": ("CUB-200", None, _CUB),
    "esc50": (
        "ESC-50 (MetaAudio split)",
        40,
        {"https://github.com/karoldvl/ESC-50/archive/master.zip": None},
    ),
}


def recipe(name: str) -> Recipe:
    if name not in _RECIPES:
        raise UserError(
            f"{name!r} is not a benchmark; choose one of {', '.join(BENCHMARKS)}. "
            "Your own data needs no preparation."
        )
    title, class_size, downloads = _RECIPES[name]
    classes = json.loads((Path(__file__).with_name("splits") / f"{name}.json").read_bytes())
    return Recipe(name, title, classes, class_size, downloads, CLIPS if name in audio.BENCHMARKS else IMAGES)


def cub_edition(class_sizes: Sequence[int]) -> str:
    """The two editions have the same species, so only their image counts tell them apart."""
    counts = len(class_sizes), sum(class_sizes)
    if counts in ((200, 6033), (50, 1480)):
        return "CUB-200-2010"
    if counts == (200, 11788) or (counts[0] < 200 and 41 <= min(class_sizes) <= max(class_sizes) <= 60):
        return "CUB-200-2011"
    return "CUB-200 (unrecognised edition)"
