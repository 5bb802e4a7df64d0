import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fewshot_jax.data import Preprocessing, default_preprocessing, load_dataset
from fewshot_jax.data.images.benchmarks import BENCHMARKS
from tests.data.samples import refused


def test_bundled_omniglot_has_the_vinyals_split_with_rotations():
    dataset = load_dataset("omniglot")
    characters = [{name.split("/rot")[0] for name in dataset.class_names(s)} for s in dataset.splits]
    assert [len(names) for names in characters] == [1028, 172, 423]
    assert len(set.union(*characters)) == 1623
    split = dataset.split("val")
    assert split.inputs.shape == (172 * 4 * 20, 28, 28, 1)
    assert (split.class_sizes == 20).all()
    assert split.inputs.max() == 255 and split.inputs.mean() < 40
    by_class = dict(zip(split.class_names, split.inputs.reshape(-1, 20, 28, 28), strict=True))
    name = split.class_names[7]
    for turn in (1, 2, 3):
        np.testing.assert_array_equal(
            by_class[f"{name}/rot{90 * turn}"], np.rot90(by_class[name], turn, (1, 2))
        )


def test_bundled_omniglot_in_colour_is_black_on_white():
    ink = load_dataset("omniglot").split("val").inputs
    colour = load_dataset("omniglot", Preprocessing(28)).split("val").inputs
    assert np.array_equal(colour, 255 - ink.repeat(3, axis=-1))


def test_bundled_omniglot_needs_no_tfds():
    code = (
        "import sys; from fewshot_jax.data import load_dataset; load_dataset('omniglot').split('val');"
        "assert not {'tensorflow_datasets', 'data_prep', 'experiments'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("name", BENCHMARKS)
def test_unprepared_data_says_the_command(name):
    with refused(f"fewshot prepare --dataset={name}.*--source"):
        load_dataset(name, Preprocessing(84))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("miniImageNet", "did you mean mini_imagenet"),
        ("", "not a benchmark"),
        ("no/such/folder", "an existing path"),
        (__file__, "not a folder, a zip"),
    ],
)
def test_unknown_names(name, message):
    with refused(message):
        load_dataset(name)


def test_a_path_is_never_a_benchmark():
    assert default_preprocessing("omniglot") == Preprocessing(28, channels=1, invert=True)
    assert default_preprocessing("./omniglot") == default_preprocessing(Path("omniglot")) == Preprocessing(84)
