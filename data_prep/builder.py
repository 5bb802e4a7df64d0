"""The TFDS builder. Each benchmark is a config of it, such as `fewshot/mini_imagenet`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from fewshot_jax.data.files.entries import Item
from fewshot_jax.data.images import benchmarks

from .recipes import Recipe


class Fewshot(tfds.core.GeneratorBasedBuilder):
    """Writes checked pictures, keeping each file's own bytes."""

    VERSION = tfds.core.Version(benchmarks.VERSION)
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in benchmarks.BENCHMARKS]

    def __init__(
        self,
        recipe: Recipe,
        pictures: Mapping[str, Sequence[Item]],
        read: Callable[[Item], bytes],
        data_dir: Path,
    ):
        self._recipe, self._pictures, self._read = recipe, pictures, read
        super().__init__(config=recipe.name, data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=sorted(self._recipe.split_of)),
            "digest": np.int64,
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"{self._recipe.title}, in splits that share no class.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {split: self._generate_examples(pictures) for split, pictures in self._pictures.items()}

    def _generate_examples(self, pictures: Sequence[Item]) -> Iterator[tuple[int, dict[str, Any]]]:
        for key, picture in enumerate(sorted(pictures, key=lambda picture: (picture.label, picture.digest))):
            yield key, {"image": self._read(picture), "label": picture.label, "digest": picture.digest}
