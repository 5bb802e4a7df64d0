import dataclasses
import functools
import hashlib
import http.server
import pickle
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest

from data_prep import builder, recipes
from data_prep.prepare import prepare
from fewshot_jax.data import SPLITS, LogMel, Preprocessing, load_dataset, native_size
from fewshot_jax.data.files import prepared, storage
from tests.data.samples import class_files, contents, encode, expected, pixels, refused, write
from tests.networks import sound_file, tone


def small(name):
    """The real recipe, with two classes of three images in each split and nothing to download."""
    recipe = recipes.recipe(name)
    classes = {split: labels[:2] for split, labels in recipe.classes.items()}
    return dataclasses.replace(recipe, classes=classes, class_size=recipe.class_size and 3, downloads={})


MINI = small("mini_imagenet")


def stack(label, side=16):
    return np.stack([pixels(label, n, side) for n in range(3)])


def assert_prepared(recipe, side=16):
    want = {(split, label): expected(label, side=side) for label, split in recipe.split_of.items()}
    assert contents(load_dataset(recipe.name, Preprocessing(side))) == want


def class_folders(root):
    return write(root, class_files(MINI.split_of))


def shards_beside_an_extracted_one(root):
    for split, suffix in zip(SPLITS, (".tar.gz", ".zip", ".tar"), strict=True):
        write(root / f"{split}{suffix}", class_files(MINI.classes[split]))
    return write(root, class_files(MINI.classes["val"]))


def ravi(root, name="{label}{n:08}.png"):
    for split, labels in MINI.classes.items():
        rows = {name.format(label=label, n=n): (label, n) for label in labels for n in range(3)}
        write(root / "images", {file: encode(pixels(*row)) for file, row in rows.items()})
        lines = ["filename,label", *(f"{file},{label}" for file, (label, _) in rows.items())]
        (root / f"{split}.csv").write_text("\n".join(lines))
    return root


def ravi_with_other_names(root):
    return ravi(root, "{n}-{label}.png")


def pickle_files(protocol=2, key=str):
    files = {}
    for split, labels in MINI.classes.items():
        content = {
            key("image_data"): np.concatenate([stack(label) for label in labels]),
            key("class_dict"): {key(labels[0]): [0, 1, 2], key(labels[1]): list(np.arange(3, 6))},
        }
        files[f"mini-imagenet-cache-{split}.pkl"] = pickle.dumps(content, protocol)
    return files


def learn2learn(root):
    bookkeeping = {"mini-imagenet-bookkeeping-train.pkl": pickle.dumps({"labels": [0, 1]})}
    return write(root, pickle_files(protocol=5, key=str.encode) | bookkeeping)


def torchmeta_archive(root):
    return write(root / "mini-imagenet.tar.gz", pickle_files())


def torchmeta_hdf5(root):
    torchmeta_archive(root)
    for split, labels in MINI.classes.items():
        with h5py.File(root / f"{split}_data.hdf5", "w") as file:
            for label in labels:
                file[f"datasets/{label}"] = stack(label)
    return root


@pytest.mark.parametrize(
    "form",
    [
        *(class_folders, shards_beside_an_extracted_one, ravi, ravi_with_other_names),
        *(learn2learn, torchmeta_archive, torchmeta_hdf5),
    ],
)
def test_every_form_of_mini_imagenet(tmp_path, form):
    prepare(MINI, form(tmp_path))
    assert_prepared(MINI)
    assert native_size("mini_imagenet") == 16


@pytest.mark.parametrize(("name", "binary"), [("fc100", True), ("cifar_fs", False)])
def test_official_cifar_archives(tmp_path, name, binary):
    recipe, names = small(name), sorted(recipes.recipe(name).split_of)
    files = {}
    for part, numbers in (("train", (0, 1)), ("test", (2,))):
        fine = [number for number in range(100) for _ in numbers]
        rows = np.stack([pixels(label, n, 32).transpose(2, 0, 1).ravel() for label in names for n in numbers])
        if binary:
            records = np.column_stack([np.zeros(len(fine)), fine, rows]).astype(np.uint8)
            files[f"cifar-100-binary/{part}.bin"] = records.tobytes()
        else:
            files[f"cifar-100-python/{part}"] = pickle.dumps({b"fine_labels": fine, b"data": rows}, 2)
    prepare(recipe, write(tmp_path / "cifar-100.tar.gz", files))
    assert_prepared(recipe, side=32)


def test_cub_is_cropped_and_its_masks_are_not_images(tmp_path):
    recipe = small("cub")
    files = class_files(recipe.split_of, under="CUB_200_2011/images/", side=24)
    masks = class_files(recipe.split_of, under="segmentations/", side=8)
    prepare(recipe, write(tmp_path / "CUB_200_2011.tgz", files | masks))
    dataset = load_dataset("cub", Preprocessing(native_size("cub")))
    label = recipe.classes["test"][0]
    assert contents(dataset)["test", label] == sorted(i.tobytes() for i in stack(label, 24)[:, 4:20, 4:20])
    assert "unrecognised" in dataset.edition


@pytest.mark.parametrize(
    ("sizes", "edition"),
    [
        ([59] * 188 + [58] * 12, "2011"),
        ([59] * 200, "unrecognised"),
        ([41] + [60] * 49, "2011"),
        ([31] * 33 + [30] * 167, "2010"),
        ([30] * 30 + [29] * 20, "2010"),
        ([30] * 200, "unrecognised"),
    ],
)
def test_cub_edition(sizes, edition):
    assert edition in recipes.cub_edition(sizes)


def test_omniglot_at_other_sizes_is_rotated_and_28_stays_bundled(tmp_path):
    recipe, bundled = small("omniglot"), load_dataset("omniglot").fingerprint
    prepare(recipe, write(tmp_path / "a.zip", class_files(recipe.split_of, under="images_background/")))
    label = recipe.classes["val"][1]
    got = contents(load_dataset("omniglot", Preprocessing(16)))["val", f"{label}/rot90"]
    assert got == sorted(np.rot90(image).tobytes() for image in stack(label))
    assert load_dataset("omniglot").fingerprint == bundled


def test_a_partial_source_and_replacing_it(tmp_path, log):
    part = write(tmp_path / "part", class_files([*MINI.classes["test"], MINI.classes["val"][0]]))
    assert prepare(MINI, part).fingerprint == prepare(MINI, part).fingerprint
    assert "only test" in log() and "val lacks 1 of 2 classes" in log()
    with refused("no train split.*fewshot prepare --dataset=mini_imagenet --overwrite"):
        load_dataset("mini_imagenet").split("train")
    whole = class_folders(tmp_path / "whole")
    for source in (whole, None):
        with refused("already prepared from other data.*--overwrite"):
            prepare(MINI, source)
    prepare(MINI, whole, overwrite=True)
    assert_prepared(MINI)


def test_an_interruption_leaves_nothing_new_and_loses_nothing_old(tmp_path, monkeypatch):
    def interrupted():
        def stop(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(builder.Fewshot, "_post_download_and_prepare_hook", stop)
            prepare(MINI, tmp_path, overwrite=True)

    class_folders(tmp_path)
    interrupted()
    with refused("not prepared"):
        load_dataset("mini_imagenet")
    write(prepared.prepared_dir("mini_imagenet").with_name(".staging"), {"left/by/a/kill": b""})
    prepare(MINI, tmp_path)
    interrupted()
    assert_prepared(MINI)


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_cannot_run_code(tmp_path):
    with refused("a.pkl .*would run"):
        prepare(MINI, write(tmp_path, {"a.pkl": pickle.dumps(MakesAFile(tmp_path / "ran"))}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (class_files(MINI.split_of, count=2), "has 2 images .* not the 3"),
        (class_files(["cat"]), "no whole split"),
        ({f"{MINI.classes['val'][0]}/0.jpg": b""}, "0.jpg is not a readable image"),
        ({"a.pkl": next(iter(pickle_files().values()))[:999]}, "a.pkl is not a whole pickle"),
        ({"a.pkl": pickle.dumps({"image_data": np.array([None])})}, "array of object"),
        ({"a.pkl": pickle.dumps({})}, "a.pkl is truncated or not"),
        ({"test_data.hdf5": b"x"}, "hdf5 is truncated or not"),
        ({"train.tar.gz": b""}, "train.tar.gz is truncated"),
        ({}, "does not exist"),
    ],
)
def test_bad_sources(tmp_path, files, message):
    with refused(message):
        prepare(MINI, write(tmp_path / "source", files))
    assert not prepared.prepared_dir("mini_imagenet").exists()


class FussyHost(http.server.SimpleHTTPRequestHandler):
    """It refuses the default user agent, and is too busy for the very first request."""

    def do_GET(self):
        if "python-requests" in self.headers["User-Agent"]:
            return self.send_error(403)
        if not hasattr(self.server, "was_asked"):
            self.server.was_asked = True
            return self.send_error(503)
        return super().do_GET()


@pytest.fixture
def published(tmp_path):
    """The URLs and checksums of small files on a loopback server."""
    write(tmp_path, pickle_files() | {"login.html": b"<html>"})
    handler = functools.partial(FussyHost, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield {
            f"http://127.0.0.1:{server.server_port}/{name}?download=1": hashlib.sha256(content).hexdigest()
            for name, content in pickle_files().items()
        }
        server.shutdown()


@pytest.mark.parametrize("checksums", [True, False])
def test_download(published, checksums):
    prepare(dataclasses.replace(MINI, downloads=published if checksums else dict.fromkeys(published)))
    assert_prepared(MINI)
    assert len(prepare(MINI).splits) == 3


def test_failed_downloads_keep_nothing(published):
    url = next(iter(published))
    for downloads, message in [
        ({url: "0" * 64}, "wrong checksum"),
        ({url.replace("pkl", "x"): None}, "404"),
        ({url.replace("mini-imagenet-cache-train.pkl", "login.html"): None}, "a web page"),
    ]:
        with refused(f"{message}.*--source"):
            prepare(dataclasses.replace(MINI, downloads=downloads))
    assert not any(path.is_file() for path in (storage.data_dir() / "downloads").rglob("*"))


def test_esc50_is_prepared_from_its_own_file_names_and_keeps_its_recordings(tmp_path):
    classes = {"test": {"dog": 0, "cow": 3}}
    names = [(number, take) for number in (0, 3, 7) for take in ("51-A", "51-B", "52-A")]
    files = {
        f"ESC-50-master/audio/1-{take}-{number}.wav": sound_file(tone(number, seed))
        for seed, (number, take) in enumerate(names)
    }
    prepare(
        dataclasses.replace(recipes.recipe("esc50"), classes=classes, class_size=3),
        write(tmp_path / "a.zip", files),
    )
    split = load_dataset("esc50").split("test")
    assert (split.class_names, split.class_sizes.tolist(), split.draw_sizes.tolist()) == (
        ("cow", "dog"),
        [3, 3],
        [2, 2],
    )
    assert any(np.allclose(each, LogMel().encode(tone(0, 0)), atol=0.1) for each in split.inputs[3:])
