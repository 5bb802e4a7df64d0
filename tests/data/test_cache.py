import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from fewshot_jax.data import Preprocessing, load_dataset
from fewshot_jax.data.files import storage
from fewshot_jax.data.files.index import Index
from fewshot_jax.data.images import decoding
from fewshot_jax.data.images import reading as images
from tests.data.samples import class_files, contents, encode, labels, pixels, refused, write

NATIVE = Preprocessing(16)


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data", class_files(labels(6)))


@pytest.fixture
def decode():
    with mock.patch.object(images, "_open", wraps=images._open) as spy:
        yield spy


def cached(pattern):
    return list(storage.data_dir().rglob(pattern))


def test_only_the_split_in_use_is_decoded_and_only_once(root, decode):
    load_dataset(root)
    decode.reset_mock()
    dataset = load_dataset(root)
    assert "test" in dataset.splits and dataset.class_names("train") and not decode.called
    dataset.split("test")
    load_dataset(root).split("test")
    assert len(decode.call_args_list) == 6


def test_preprocessing_changes_pixels_but_not_the_fingerprint(root):
    plain, inverted = (load_dataset(root, Preprocessing(16, invert=invert)) for invert in (False, True))
    assert plain.fingerprint == inverted.fingerprint
    np.testing.assert_array_equal(plain.split("val").inputs, 255 - inverted.split("val").inputs)


def test_a_change_that_keeps_size_and_time_is_noticed_and_old_arrays_go(root):
    path = root / "class00/0.bmp"
    path.write_bytes(encode(pixels("old", 0), "BMP"))
    before, stat = load_dataset(root, NATIVE), path.stat()
    contents(before)
    path.write_bytes(encode(pixels("new", 0), "BMP"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = load_dataset(root, NATIVE)
    assert after.fingerprint != before.fingerprint
    assert any(pixels("new", 0).tobytes() in group for group in contents(after).values())
    assert (len(cached("*.npy")), len(cached("*.npz"))) == (3, 1)


def test_a_change_between_opening_and_decoding_is_refused(root):
    dataset = load_dataset(root)
    label = dataset.class_names("test")[1]
    (root / label / "0.png").write_bytes(encode(pixels("new", 0)))
    with refused(f"'{label}' changed while in use"):
        dataset.split("test")
    assert not cached("*.npy*")


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_is_rebuilt(root, kept):
    want = contents(load_dataset(root))
    for path in cached("*.np?"):
        os.truncate(path, int(kept * path.stat().st_size))
    assert contents(load_dataset(root)) == want


def test_concurrent_loads_decode_once(root, decode):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: contents(load_dataset(root)), range(3)))
    assert results[0] == results[1] == results[2]
    assert len(decode.call_args_list) == 2 * 18


def test_an_unwritable_cache_names_the_variable(root, monkeypatch):
    monkeypatch.setenv("FEWSHOT_CACHE_DIR", str(root / "class00/0.png"))
    with refused("set FEWSHOT_CACHE_DIR"):
        load_dataset(root)


def test_a_newer_format_is_refused(root, monkeypatch):
    load_dataset(root)
    monkeypatch.setattr(storage, "FORMAT", storage.FORMAT - 1)
    with refused("newer format.*upgrade"):
        Index.load(*cached("*.npz"), "")


def test_large_splits_take_the_same_rows(root, monkeypatch):
    small = load_dataset(root).split("train")
    monkeypatch.setattr(decoding, "MAX_RESIDENT_BYTES", 0)
    large = load_dataset(root).split("train")
    assert type(large) is not type(small)
    for shape in ((), (0,), (7,), (2, 3, 4)):
        rows = np.random.default_rng(0).integers(-6, 6, shape)
        np.testing.assert_array_equal(large.take(rows), small.take(rows), strict=True)
    with pytest.raises(IndexError):
        large.take(np.array([6]))


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's memory accounting")
def test_taking_every_row_does_not_grow_resident_memory(tmp_path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    files = class_files(["test/a"], count=700, side=2)
    split = load_dataset(write(tmp_path, files), Preprocessing(256)).split("test")
    before = resident()
    for rows in np.arange(700).reshape(-1, 10):
        split.take(rows)
    assert resident() - before < split.inputs.nbytes / 5
