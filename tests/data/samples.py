"""Small generated datasets, and the isolation that the data tests share."""

import contextlib
import io
import logging
import socket
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.errors import UserError


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """Gives a test its own data directory, and fails it if it looks up any host but this one."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
    monkeypatch.delenv("FEWSHOT_CACHE_DIR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    resolve, attempts = socket.getaddrinfo, []

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            attempts.append(host)
            raise OSError("no network in tests")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert not attempts


def pixels(label, number, side=16):
    generator = np.random.default_rng([zlib.crc32(label.encode()), number])
    return generator.integers(0, 256, (side, side, 3), np.uint8)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def labels(count, prefix="class"):
    return [f"{prefix}{number:02}" for number in range(count)]


def class_files(names, count=3, under="", side=16):
    return {f"{under}{name}/{n}.png": encode(pixels(name, n, side)) for name in names for n in range(count)}


def write(path: Path, files) -> Path:
    """Writes files to a folder or, going by the suffix, to an archive."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix:
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
            for name, content in files.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path


def contents(dataset):
    """Returns {(split, class): sorted images as bytes}."""
    found = {}
    for name, split in dataset.splits.items():
        images = split.take(np.arange(split.class_sizes.sum()))
        groups = np.split(images, np.cumsum(split.class_sizes)[:-1])
        for label, group in zip(split.class_names, groups, strict=True):
            found[name, label] = sorted(image.tobytes() for image in group)
    return found


def expected(label, count=3, side=16):
    return sorted(pixels(label, number, side).tobytes() for number in range(count))


@contextlib.contextmanager
def refused(pattern):
    with pytest.raises(UserError, match=pattern) as caught:
        yield
    assert "\n" not in str(caught.value)


@pytest.fixture
def log():
    """Collects the library's notices, whether or not a command has turned propagation off."""
    stream = io.StringIO()
    handler = logging.StreamHandler(stream)
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("fewshot_jax", "data_prep"))}
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    yield stream.getvalue
    for logger, level in loggers.items():
        logger.removeHandler(handler)
        logger.setLevel(level)
