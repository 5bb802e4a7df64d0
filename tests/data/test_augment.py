import jax
import numpy as np

from fewshot_jax.data.images.augment import Augmentation
from tests.toys import KEY

IMAGE = np.random.default_rng(0).uniform(0.35, 0.55, (10, 10, 3)).astype(np.float32)


def augmented(**switches):
    return np.asarray(jax.jit(Augmentation(**switches).images)(np.stack([IMAGE] * 200), KEY))


def test_flip_mirrors_about_half():
    images = augmented(flip=True)
    mirrored, same = ((images == image).all((1, 2, 3)) for image in (IMAGE[:, ::-1], IMAGE))
    assert (mirrored ^ same).all()
    assert 0.35 < mirrored.mean() < 0.65


def test_crop_makes_every_shift_of_a_tenth_and_nothing_else():
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)))
    shifts = {padded[i : i + 10, j : j + 10].tobytes() for i in range(3) for j in range(3)}
    assert {image.tobytes() for image in augmented(crop=True)} == shifts


def test_colour_scales_brightness_within_its_range_and_moves_no_pixel():
    images = augmented(colour=True)
    brightness = images.mean((1, 2, 3)) / IMAGE.mean()
    assert 0.6 <= brightness.min() < 0.65
    assert 1.35 < brightness.max() <= 1.4
    assert min(np.corrcoef(image.mean(-1).ravel(), IMAGE.mean(-1).ravel())[0, 1] for image in images) > 0.999
