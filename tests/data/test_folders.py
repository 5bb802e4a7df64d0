import tarfile
import unicodedata

import numpy as np
import pytest

from fewshot_jax.data import Preprocessing, load_dataset, native_size
from fewshot_jax.data.files import trees
from tests.data.samples import class_files, contents, encode, expected, labels, pixels, refused, write

NATIVE = Preprocessing(16)
NAMES = labels(15)
FILES = class_files(NAMES)


def load(path, files):
    return load_dataset(write(path, files), NATIVE)


def classes(dataset):
    return {split: dataset.class_names(split) for split in dataset.splits}


def test_class_folders_load_with_their_own_images_and_a_printed_split(tmp_path, log):
    dataset = load(tmp_path / "data", FILES)
    assert {label: images for (_, label), images in contents(dataset).items()} == {
        name: expected(name) for name in NAMES
    }
    assert [len(names) for names in classes(dataset).values()] == [5, 5, 5]
    assert f"test: {', '.join(dataset.class_names('test'))}" in log()


@pytest.mark.parametrize("name", ["folder", "a.zip", "a.tar", "a.tar.gz", "A.TGZ"])
def test_container_order_file_names_and_litter_change_nothing(tmp_path, name):
    clean = load(tmp_path / "clean", FILES)
    order = np.random.default_rng(0).permutation(list(FILES))
    files = {f"top/{path.split('/')[0]}/写真 {n}.PNG": FILES[path] for n, path in enumerate(order)}
    litter = (
        *("__MACOSX/top/class00/._0.png", "top/class00/._0.png", "top/.DS_Store", "top/class01/Thumbs.db"),
        *("top/class00/.ipynb_checkpoints/0.png", "top/README.md", "top/cover.png", "logo.png"),
    )
    messy = load(tmp_path / name, files | dict.fromkeys(litter, b"litter"))
    assert messy.fingerprint == clean.fingerprint
    np.testing.assert_array_equal(messy.split("train").inputs, clean.split("train").inputs)


def test_mixed_modes_and_shapes_load_to_one_shape(tmp_path):
    rgb = pixels("odd", 0, 30)
    odd = [rgb[..., 0], np.dstack([rgb, rgb[..., 0]]), rgb[:7]]
    files = {f"test/odd/{n}.png": encode(image) for n, image in enumerate(odd)}
    assert load_dataset(write(tmp_path / "data", files)).split("test").inputs.shape == (3, 84, 84, 3)


def test_nested_accented_and_split_like_class_names(tmp_path):
    names = [*labels(4, "birds/"), "cars/old/ford", "train", "Éclair", "猫"]
    dataset = load(tmp_path / "data", class_files(unicodedata.normalize("NFD", name) for name in names))
    assert sorted(label for _, label in contents(dataset)) == sorted(names)


def test_given_splits_are_kept(tmp_path):
    given = {"Training/": ["a", "train"], "valid/": ["c"], "test/": ["d"]}
    files = {k: v for under, names in given.items() for k, v in class_files(names, under=under).items()}
    assert classes(load(tmp_path / "data", files)) == {"train": ("a", "train"), "val": ("c",), "test": ("d",)}


def test_a_missing_val_split_comes_out_of_train(tmp_path):
    dataset = load(tmp_path / "data", class_files(NAMES, under="train/") | class_files("z", under="test/"))
    assert dataset.class_names("test") == ("z",)
    assert sorted(dataset.class_names("train") + dataset.class_names("val")) == NAMES


def test_ordinary_classification_splits_are_pooled(tmp_path, log):
    files = {f"{'test' if path.endswith('0.png') else 'train'}/{path}": FILES[path] for path in FILES}
    assert load(tmp_path / "data", files).fingerprint == load(tmp_path / "clean", FILES).fingerprint
    assert "pooled" in log()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("seg_train", "seg_test"),
        ("training_set/training_set", "test_set/test_set"),
        ("TrainData", "VALDATA"),
        ("train", "test_images"),
        ("train1", "train2"),
        ("trainset", "mytestset"),
    ],
)
def test_folders_whose_names_contain_a_split_are_pooled(tmp_path, first, second):
    files = {f"{second if path.endswith('0.png') else first}/{path}": FILES[path] for path in FILES}
    assert load(tmp_path / "data", files).fingerprint == load(tmp_path / "clean", FILES).fingerprint


def test_parents_that_are_no_splits_keep_their_classes_apart(tmp_path):
    names = [
        f"{plant}/{state}"
        for plant in ("apple", "festival", "carnival", "intestine")
        for state in ("healthy", "rot")
    ]
    names += ["train_station/platform", "festivals/stage"]
    assert sorted(label for _, label in contents(load(tmp_path / "data", class_files(names)))) == sorted(
        names
    )


@pytest.mark.parametrize("name", ["folder", "a.zip", "a.tar.gz"])
def test_content_decides_what_is_an_image(tmp_path, name, log):
    odd = {path.replace("1.png", "1").replace("2.png", "2.dat"): FILES[path] for path in FILES}
    dataset = load(tmp_path / name, odd | {"class00/notes": b"no picture"})
    assert dataset.fingerprint == load(tmp_path / "clean", FILES).fingerprint
    assert "Passed over 1 file(s)" in log()


def test_a_dark_scan_stays_dark_among_bright_ones(tmp_path):
    greys = [pixels("scan", 0)[..., 0] // darker for darker in (1, 8)]
    files = {f"test/a/{number}.png": encode(grey.astype(np.uint16) * 16) for number, grey in enumerate(greys)}
    found = load(tmp_path / "data", files).split("test").inputs[..., 0]
    np.testing.assert_allclose(sorted(found, key=np.sum, reverse=True), greys, atol=0.01)


def test_a_stray_table_does_not_replace_class_folders(tmp_path):
    files = class_files(["valid_part", "invalid_part"]) | {
        "metadata.csv": b"file,camera\nvalid_part/0.png,a\n"
    }
    dataset = load_dataset(write(tmp_path, files), NATIVE, for_testing=True)
    assert dataset.class_names("test") == ("invalid_part", "valid_part")


def test_a_runs_folder_inside_the_data_is_no_class(tmp_path):
    run = {"runs/a/config.json": b"{}", "runs/a/classes.json": b"[]"}
    plots = dict.fromkeys(
        ("runs/a/learning_curve.png", "runs/a/pretraining/curve.png"), FILES["class00/0.png"]
    )
    assert (
        load(tmp_path / "data", FILES | run | plots).fingerprint
        == load(tmp_path / "clean", FILES).fingerprint
    )


def test_a_missing_split_names_the_remedy(tmp_path):
    dataset = load(tmp_path / "data", class_files("ab", under="test/"))
    with refused("no train split, only test; add classes"):
        dataset.split("train")


def test_copies_never_leak_and_are_reported_on_every_load(tmp_path, log):
    clean = load(tmp_path / "clean", FILES)
    (first, second, *_), (held_out, *_) = clean.class_names("train"), clean.class_names("test")
    original = pixels(first, 0)
    copies = {f"{name}/copy.bmp": encode(original, "BMP") for name in (first, second, held_out)}
    got = contents(load(tmp_path / "data", FILES | copies))
    assert got["test", held_out] == expected(held_out)
    assert got["train", first] == expected(first)
    assert original.tobytes() in got["train", second]
    load_dataset(tmp_path / "data")
    for name in copies:
        assert log().count(f"{name} = ") == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FILES | {"class03/bad.jpg": b"text"}, "class03/bad.jpg is not a readable image"),
        (FILES | {"class03/a.JXL": b"\xff\x0a"}, "a.JXL .* save it as JPEG"),
        (FILES | dict.fromkeys(["class01/a.png", "class09/b.png"], b""), "a.png is not .* 1 more .*09/b.png"),
        (class_files("abc"), "3 class.*at least 6, and 15 for 5-way.*fewshot predict"),
        ({"a.png": FILES["class00/0.png"]}, "no class folders"),
        ({"a.png": b"", "birds.csv": b""}, "give .*birds.csv itself"),
        (FILES | class_files(["Class00"]), "a class 'Class00' .* and a class 'class00'"),
        (class_files(["x/train/a", "x/test/b", "y/c"]), "data/x has test and train folders"),
        (class_files(["cat/train", "cat/test", "dog/train"]), "data/cat has test and train folders"),
        (class_files(["train/a", "test/b", "extra/c"]), "extra/c holds images but is not"),
        (class_files(["train/a", "train/b", "test/b", "test/c"]), "'b' of data is in train and test"),
        (dict.fromkeys(["train/a/0.png", "test/b/0.png"], FILES["class00/0.png"]), "'b' holds only copies"),
    ],
)
def test_bad_folders(tmp_path, files, message):
    with refused(message):
        load(tmp_path / "data", files)


def test_empty_class(tmp_path):
    (tmp_path / "nothing").mkdir()
    with refused("nothing is empty"):
        load(tmp_path, FILES)


def test_linked_classes_are_followed_but_loops_are_not(tmp_path):
    write(tmp_path / "elsewhere", class_files(["linked"]))
    root = write(tmp_path / "data", FILES)
    (root / "linked").symlink_to(tmp_path / "elsewhere/linked")
    assert "linked" in sum(classes(load_dataset(root)).values(), ())
    (root / "class00/loop").symlink_to(root)
    with refused("loop links to a folder that contains it"):
        load_dataset(root)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_truncated_archives(tmp_path, name):
    whole = write(tmp_path / name, FILES).read_bytes()
    cuts = np.random.default_rng(0).integers(0, len(whole) * 0.8, 10)
    for cut in (0, 30 * 1536 if name == "a.tar" else len(whole) - 4, *cuts):
        (tmp_path / name).write_bytes(whole[:cut])
        with refused(f"{name} is truncated or damaged"):
            load_dataset(tmp_path / name)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("member", ["../x.png", "/x.png", "a/../../x.png"])
def test_members_outside_the_archive(tmp_path, name, member):
    with refused("points outside"):
        load(tmp_path / name, FILES | {member: b""})


def test_link_outside_the_archive(tmp_path):
    with tarfile.open(write(tmp_path / "a.tar", FILES), "a") as archive:
        link = tarfile.TarInfo("class00/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, "../../x.png"
        archive.addfile(link)
    with refused("points outside"):
        load_dataset(tmp_path / "a.tar")


def test_archive_expansion_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "_FREE_EXPANSION_BYTES", 1000)
    with refused("expands to over 200 times"):
        load(tmp_path / "a.zip", {"a/0.png": bytes(10**6)})


@pytest.mark.parametrize(("side", "want"), [(20, 20), (4, 16), (230, 224)])
def test_native_size_is_the_most_common_side_within_bounds(tmp_path, side, want):
    files = class_files(["test/a"], side=side) | class_files(["test/b"], count=2, side=50)
    assert native_size(write(tmp_path / "data", files)) == want
