"""Finds a benchmark's files in the forms that people hold them in."""

import functools
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import h5py
import numpy as np
from PIL import Image

from fewshot_jax.data.audio.reading import esc_parts
from fewshot_jax.data.files import tables, trees
from fewshot_jax.data.files.entries import Entry
from fewshot_jax.data.images import reading as images
from fewshot_jax.errors import UserError

from . import pickles, recipes

Labelled = Iterator[tuple[str, np.ndarray]]
_CIFAR_RECORD = np.dtype([("coarse", "u1"), ("fine", "u1"), ("pixels", "u1", 3072)])


def find_entries(recipe: recipes.Recipe, paths: Iterable[Path]) -> Iterator[Entry]:
    """Yields the items of the recipe's classes in folders, archives and array files, as encoded bytes."""
    for path in paths:
        if path.is_dir():
            yield from _tree_entries(recipe, trees.folder_tree(path, recipe.kind))
        elif not path.is_file():
            raise UserError(f"{path} does not exist; give --source a folder or file.")
        elif trees.is_archive_name(path.name):
            with trees.archive_tree(path, recipe.kind) as tree:
                yield from _tree_entries(recipe, tree)
        elif recipe.name == "mini_imagenet" and re.fullmatch(r"(train|val|test)\.csv", path.name):
            if path.with_name("images").is_dir():
                listed = tables.table_source([path], images.IMAGES).entries()
                yield from (entry for entry in listed if entry.label in recipe.split_of)
        else:
            yield from _array_entries(recipe, str(path), functools.partial(_open_file, path))


def _tree_entries(recipe: recipes.Recipe, tree: trees.Tree) -> Iterator[Entry]:
    on_disk = tree.root.is_dir()
    # torchmeta keeps the archive that it made its HDF5 files from.
    is_converted = any(path.endswith("_data.hdf5") for path in tree.files)
    for path in tree.files:
        name = tree.describe(path)
        if is_converted and trees.is_archive_name(path):
            continue
        if recipe.kind.has_name(path):
            label = _label(recipe, name)
            if label in recipe.split_of:
                yield Entry(name, label, None, functools.partial(tree.read, path))
        elif on_disk:
            yield from find_entries(recipe, [tree.root / path])
        else:
            yield from _array_entries(recipe, name, functools.partial(_open_member, tree, path))


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_member(tree: trees.Tree, path: str) -> IO[bytes]:
    return io.BytesIO(tree.read(path))


def _label(recipe: recipes.Recipe, path: str) -> str | None:
    *_, grandparent, parent, file = f"//{path}".split("/")
    if recipe.name == "esc50" and (parts := esc_parts(path)):
        numbered = {number: label for split in recipe.classes.values() for label, number in split.items()}
        return numbered.get(parts[1])
    if recipe.name == "omniglot":
        return f"{grandparent}/{parent}"
    if recipe.name == "mini_imagenet" and re.fullmatch(r"n\d{16}\.\w+", file):
        return file[:9]  # Ravi's names begin with their class, and usually lie in one folder.
    return None if grandparent == "segmentations" else parent  # CUB's masks have class folders too.


def _array_reader(recipe: recipes.Recipe, path: str) -> Callable[[IO[bytes], str], Labelled] | None:
    file = path.rpartition("/")[2]
    if recipe.name == "mini_imagenet" and "-bookkeeping-" not in file:  # learn2learn's index of labels.
        return {".pkl": _mini_imagenet_pickle, ".hdf5": _torchmeta_hdf5}.get(Path(file).suffix)
    if recipe.name in ("fc100", "cifar_fs") and file.removesuffix(".bin") in ("train", "test"):
        return _cifar_binary if file.endswith(".bin") else _cifar_pickle
    return None


def _array_entries(recipe: recipes.Recipe, name: str, open_file: Callable[[], IO[bytes]]) -> Iterator[Entry]:
    read = _array_reader(recipe, name)
    if read is None:
        return
    try:
        with open_file() as file:
            for number, (label, pixels) in enumerate(read(file, name)):
                if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
                    raise ValueError(f"an image is {pixels.dtype} of shape {pixels.shape}")
                if label in recipe.split_of:
                    yield Entry(f"{name}[{number}]", label, None, functools.partial(_png, pixels))
    except UserError:
        raise
    except (KeyError, IndexError, ValueError, AttributeError, OSError) as error:
        raise UserError(
            f"{name} is truncated or not a {recipe.title} file ({error!r}); get it again, or remove it."
        ) from error


def _png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _mini_imagenet_pickle(file: IO[bytes], name: str) -> Labelled:
    content = pickles.load_arrays(file, name)
    for label, rows in pickles.text_keys(content["class_dict"]).items():
        yield from ((label, content["image_data"][row]) for row in rows)


def _torchmeta_hdf5(file: IO[bytes], name: str) -> Labelled:
    with h5py.File(file) as content:
        for label, stack in content["datasets"].items():
            yield from ((label, pixels) for pixels in stack[()])


def _cifar_binary(file: IO[bytes], name: str) -> Labelled:
    records = np.frombuffer(file.read(), _CIFAR_RECORD)
    return _cifar_images(records["fine"], records["pixels"])


def _cifar_pickle(file: IO[bytes], name: str) -> Labelled:
    content = pickles.load_arrays(file, name)
    return _cifar_images(content["fine_labels"], content["data"])


def _cifar_images(labels: Iterable[int], rows: np.ndarray) -> Labelled:
    names = sorted(recipes.recipe("fc100").split_of)  # CIFAR-100 numbers its classes alphabetically.
    pictures = rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return zip((names[label] for label in labels), pictures, strict=True)
