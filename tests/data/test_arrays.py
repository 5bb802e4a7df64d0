import numpy as np
import pytest

from fewshot_jax.data import Preprocessing, from_arrays, load_dataset
from fewshot_jax.data.files import storage
from tests.data.samples import class_files, contents, labels, pixels, refused, write

NAMES = labels(6)
IMAGES = np.stack([pixels(name, n) for name in NAMES for n in range(3)])
LABELS = np.repeat(NAMES, 3)


@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        IMAGES / 255,
        IMAGES.astype(int),
        IMAGES.astype("u2"),
        IMAGES.astype("u2") * 257,
        IMAGES.astype("u2") * 4,
    ],
)
def test_arrays_equal_the_same_pictures_in_a_folder(tmp_path, images):
    order = np.random.default_rng(0).permutation(len(LABELS))
    dataset = from_arrays(images[order], LABELS[order])
    assert not any(storage.data_dir().iterdir())
    folder = load_dataset(write(tmp_path, class_files(NAMES)), Preprocessing(16))
    assert dataset.fingerprint == folder.fingerprint
    assert contents(dataset) == contents(folder)


def test_grey_images_number_labels_and_given_splits():
    splits = np.repeat(["train", "val", "test"], 6)
    dataset = from_arrays(IMAGES[..., :1], np.arange(18) // 3, splits=splits)
    assert dataset.class_names("val") == ("2", "3")
    assert contents(dataset)["test", "5"] == sorted(image[..., 0].tobytes() for image in IMAGES[15:])


@pytest.mark.parametrize(
    ("images", "classes", "message"),
    [
        (IMAGES.transpose(0, 3, 1, 2), LABELS, "height, width, channels"),
        ([IMAGES[0], IMAGES[1, :5]], [0, 1], "differ in shape"),
        (IMAGES.astype(float), LABELS, r"images is float64.*rescale"),
        (IMAGES * np.nan, LABELS, "rescale"),
        (IMAGES[:, 0, :, :1], LABELS, "one image or some signals"),
        (IMAGES, [*LABELS[1:], np.nan], r"labels\[17\] is nan"),
        (IMAGES, LABELS[1:], "one for each of the 18"),
        (IMAGES, [*range(17), np.nan], r"labels\[17\] is nan"),
    ],
)
def test_bad_arrays(images, classes, message):
    with refused(message):
        from_arrays(images, classes)
