"""The TFDS builder. Each benchmark is a config of it, such as `fewshot/mini_imagenet`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from fewshot_jax.data import BENCHMARKS
from fewshot_jax.data.audio.reading import CLIPS
from fewshot_jax.data.files import prepared
from fewshot_jax.data.files.entries import Item

from .recipes import Recipe


class Fewshot(tfds.core.GeneratorBasedBuilder):
    """Writes checked pictures or clips, keeping each file's own bytes."""

    VERSION = tfds.core.Version(prepared.VERSION)
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in BENCHMARKS]

    def __init__(
        self,
        recipe: Recipe,
        items: Mapping[str, Sequence[Item]],
        read: Callable[[Item], bytes],
        data_dir: Path,
    ):
        self._recipe, self._items, self._read = recipe, items, read
        self._is_audio = recipe.kind is CLIPS
        super().__init__(config=recipe.name, data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        # TFDS decodes audio only with TensorFlow and FFmpeg, so a clip is stored as plain bytes.
        clip = {"audio": tfds.features.Tensor(shape=(), dtype=np.str_), "recording": tfds.features.Text()}
        features = (clip if self._is_audio else {"image": tfds.features.Image()}) | {
            "label": tfds.features.ClassLabel(names=sorted(self._recipe.split_of)),
            "digest": np.int64,
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"{self._recipe.title}, in splits that share no class.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=(next(iter(features)), "label"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {split: self._generate_examples(items) for split, items in self._items.items()}

    def _generate_examples(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, Any]]]:
        for key, item in enumerate(sorted(items, key=lambda item: (item.label, item.digest))):
            content = self._read(item)
            own = {"audio": content, "recording": item.recording} if self._is_audio else {"image": content}
            yield key, own | {"label": item.label, "digest": item.digest}
