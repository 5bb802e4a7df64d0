import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from data_prep.bundle import bundle_omniglot
from data_prep.prepare import prepare
from data_prep.recipes import recipe
from fewshot_jax.data import load_dataset
from fewshot_jax.data.images import benchmarks

CHECKOUT = Path(__file__).parents[2]
DATA = CHECKOUT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the benchmarks' images beside the checkout")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("omniglot", [1028, 172, 423]),
        ("mini_imagenet", [64, 16, 20]),
        ("fc100", [60, 20, 20]),
        ("cifar_fs", [64, 16, 20]),
        ("cub", [100, 50, 50]),
    ],
)
def test_standard_splits_share_no_class(name, counts):
    assert [len(labels) for labels in recipe(name).classes.values()] == counts
    assert len(recipe(name).split_of) == sum(counts)


@pytest.mark.parametrize("flags", [[], ["--dataset=imagenet"], ["--dataset=cub", "--source=nowhere"]])
def test_the_command_reports_a_mistake_in_one_line(flags):
    command = [sys.executable, "-m", "data_prep.main", *flags]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1


@needs_data
@pytest.mark.parametrize(
    ("name", "folder", "edition", "images"),
    [
        ("cub", "cub", "CUB-200-2010", {"test": 1480}),
        pytest.param("fc100", "cifar100", "FC100", {"test": 12000}, marks=pytest.mark.slow),
        pytest.param("cifar_fs", "cifar100", "CIFAR-FS", {"test": 12000}, marks=pytest.mark.slow),
        pytest.param(
            *("mini_imagenet", "mini_imagenet", "miniImageNet", {"train": 38400, "val": 9600, "test": 12000}),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_real_data_has_the_exact_counts(name, folder, edition, images):
    prepare(recipe(name), DATA / folder)
    dataset = load_dataset(name)
    assert dataset.edition.startswith(edition)
    assert {split: len(content.inputs) for split, content in dataset.splits.items()} == images
    assert list(dataset.class_names("test")) == recipe(name).classes["test"]


@needs_data
@pytest.mark.slow
def test_the_bundled_omniglot_is_reproducible(tmp_path):
    prepare(recipe("omniglot"), DATA / "omniglot")
    bundle_omniglot(tmp_path)
    for name in ("omniglot_images.npz", "omniglot_index.npz"):
        with np.load(tmp_path / name) as built, np.load(benchmarks.BUNDLED / name) as shipped:
            np.testing.assert_equal(dict(built), dict(shipped))
