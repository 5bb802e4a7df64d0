import json
import struct

import numpy as np
import pytest
import tensorflow_datasets as tfds

from fewshot_jax.data import Preprocessing, load_dataset
from fewshot_jax.data.files import storage
from tests.data.samples import contents, encode, expected, labels, pixels, refused

NAMES = labels(6)


class ToyPets(tfds.core.GeneratorBasedBuilder):
    """An ordinary classification dataset: the same classes in every split, and an unlabelled one."""

    VERSION = tfds.core.Version("2.0.0")

    def _info(self):
        features = {
            "photo": tfds.features.Image(),
            "breed": tfds.features.ClassLabel(names=NAMES),
            "species": tfds.features.ClassLabel(num_classes=2),
            "file_name": tfds.features.Text(),
            "box": tfds.features.Tensor(shape=(4,), dtype=np.float32),
        }
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("photo", "breed"))

    def _split_generators(self, dl_manager):
        numbers = {"train": [0, 1], "test": [2], "unlabelled": [3]}
        return {split: self._generate_examples(numbers[split]) for split in numbers}

    def _generate_examples(self, numbers):
        for name in NAMES:
            for n in numbers:
                example = {"photo": encode(pixels(name, n)), "breed": name if n < 3 else -1}
                yield f"{name}{n}", example | {"species": 0, "file_name": name, "box": [0, 0, 1, 1]}


@pytest.fixture
def builder():
    builder = ToyPets(data_dir=storage.data_dir(), file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def checksum(record):
    """The format's masked CRC-32C, bit by bit."""
    crc = 0xFFFFFFFF
    for byte in record:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return (crc // 2**15 + crc % 2**15 * 2**17 + 0xA282EAD8) % 2**32


def rewrite_as_tfrecord(builder):
    """Writing this format needs TensorFlow, so the test frames the records itself."""
    for split, info in builder.info.splits.items():
        records = builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        framed = b"".join(
            struct.pack(f"<Q4x{len(each)}sI", len(each), each, checksum(each)) for each in records
        )
        (path,) = info.filepaths
        path.with_name(path.name.replace("array_record", "tfrecord")).write_bytes(framed)
        path.unlink()
    path = builder.data_path / "dataset_info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fileFormat": "tfrecord"}))


@pytest.mark.parametrize("tfrecord", [False, True])
def test_prepared_dataset_loads_by_name(builder, tfrecord):
    if tfrecord:
        rewrite_as_tfrecord(builder)
    dataset = load_dataset("toy_pets", Preprocessing(16))
    assert dataset.edition == "TFDS toy_pets/2.0.0"
    assert sorted((label, group) for (_, label), group in contents(dataset).items()) == [
        (name, expected(name)) for name in NAMES
    ]
    assert load_dataset("toy_pets:2.0.0").fingerprint == dataset.fingerprint
    with refused("not a benchmark"):
        load_dataset("toy_pets:3.0.0")


@pytest.mark.parametrize("tfrecord", [False, True])
@pytest.mark.parametrize("length", [0, 2000])
def test_truncated_records(builder, tfrecord, length):
    if tfrecord:
        rewrite_as_tfrecord(builder)
    (path,) = builder.data_path.glob("*-train.*")
    path.write_bytes(path.read_bytes()[:length])
    with refused("train files .* are damaged"):
        load_dataset("toy_pets")


def test_a_changed_tfrecord_is_refused(builder):
    rewrite_as_tfrecord(builder)
    (path,) = builder.data_path.glob("*-train.*")
    path.write_bytes(path.read_bytes().replace(NAMES[0].encode(), NAMES[1].encode()))
    with refused("train files .* are damaged"):
        load_dataset("toy_pets")
