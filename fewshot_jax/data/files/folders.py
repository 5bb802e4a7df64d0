"""Reads classes and splits from the layout of a folder or archive."""

import collections
import functools
import itertools
import logging
import posixpath
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fewshot_jax.data.class_split import require_distinct_spellings, split_named, split_within, split_word_in
from fewshot_jax.data.files import tables, trees
from fewshot_jax.data.files.entries import Entry, FileKind, Source
from fewshot_jax.errors import UserError

_logger = logging.getLogger(__name__)

_TABLE_NAMES = ("labels", "metadata", "_classes")

Layout = dict[str, tuple[str, str | None]]  # A folder's class and split.


def folder_source(root: Path, kind: FileKind) -> Source:
    tree = trees.folder_tree(root, kind)
    if found := _label_tables(tree):
        _logger.info("The labels of %s come from %s.", root, ", ".join(map(str, found)))
        splits = [split_named(path.stem) or split_named(path.parent.name) for path in found]
        return tables.table_source([root / path for path in found], kind, splits)._replace(location=str(root))
    layout = _read_layout(tree)
    _report_unused(tree, layout)
    signature = trees.signature(tree.describe(path) for path in tree.files if tree.is_wanted(path))
    return Source(str(root), "folder", signature, functools.partial(_entries, tree, layout))


def archive_source(archive: Path, kind: FileKind) -> Source:
    reported = False

    def entries() -> Iterator[Entry]:
        nonlocal reported
        with trees.archive_tree(archive, kind) as tree:
            layout = _read_layout(tree)
            if not reported:
                _report_unused(tree, layout)
                reported = True
            yield from _entries(tree, layout)

    return Source(str(archive), "archive", trees.signature([str(archive)]), entries)


def _label_tables(tree: trees.Tree) -> list[PurePosixPath]:
    """The tables that label a folder's files, if these do not lie in class folders."""
    folders = {_parent(path) for path in tree.files if tree.is_wanted(path)}
    splits = {split_word_in(folder.rpartition("/")[2]) for folder in folders} - {None}
    if len(folders) > max(1, len(splits)):
        return []
    found = [
        path for path in map(PurePosixPath, tree.files) if path.suffix.lower() in (".csv", ".tsv", ".jsonl")
    ]
    found = [path for path in found if split_named(path.stem) or path.stem.lower() in _TABLE_NAMES]
    # A competition's test table has no labels. If no table has any, reading one will say so.
    return [path for path in found if tables.has_labels(tree.root / path, tree.kind)] or found


def _entries(tree: trees.Tree, layout: Layout) -> Iterator[Entry]:
    for path in tree.files:
        if (place := layout.get(_parent(path))) and tree.is_wanted(path):
            yield Entry(tree.describe(path), *place, functools.partial(tree.read, path))


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _read_layout(tree: trees.Tree) -> Layout:
    """Every folder that holds wanted files is a class, named by its path below the split or common folder."""
    folders = {_parent(path) for path in tree.files if tree.is_wanted(path)} - {""}
    if not folders:
        raise UserError(f"{tree.root} has no class folders with {tree.kind.noun}s; {_remedy(tree)}.")
    parts = {folder: folder.split("/") for folder in sorted(folders)}
    # Step into wrappers, such as an archive's top folder, and pass over items that lie loose in them.
    while len({path[0] for path in parts.values()}) == 1 and not _split_folders(parts):
        inner = {folder: path[1:] for folder, path in parts.items() if len(path) > 1}
        if not inner:
            break
        parts = inner
    parts = _with_plain_split_names(parts)
    has_splits = bool(_split_folders(parts))
    _check_nested_splits(tree, parts, has_splits)

    layout: Layout = {}
    for folder, path in parts.items():
        split = split_named(path[0]) if has_splits else None
        if has_splits and not (split and len(path) > 1):
            raise UserError(
                f"{tree.describe(folder)} holds {tree.kind.noun}s but is not a class folder inside "
                "train, val or test; move it into one, or away."
            )
        # macOS decomposes the accents in file names.
        layout[folder] = unicodedata.normalize("NFC", "/".join(path[has_splits:])), split
    _check_empty_classes(tree, layout)
    require_distinct_spellings({label: tree.describe(folder) for folder, (label, _) in layout.items()})
    return layout


def _with_plain_split_names(parts: dict[str, list[str]]) -> dict[str, list[str]]:
    """Reads `seg_train/cat` as `train/cat` if `seg_test/cat` is there too, as they are one class.

    Without a shared class, `train_station` is an ordinary parent. So is `festival`, unless every folder's
    name contains a split, and they are not all the same one.
    """
    found = {split_within(path[0]) for path in parts.values() if len(path) > 1}
    split_of = split_within if None not in found and len(found) > 1 else split_word_in
    plain = {}
    for folder, path in parts.items():
        if leading := list(itertools.takewhile(split_of, path[:-1])):
            plain[folder] = [split_of(leading[0]) or "", *path[len(leading) :]]
    shares_a_class = len({tuple(path[1:]) for path in plain.values()}) < len(plain)
    is_plain = all(split_named(parts[folder][0]) for folder in plain)
    return parts | plain if shares_a_class and not is_plain else parts


def _split_folders(parts: dict[str, list[str]]) -> set[str]:
    """A folder named `train` is a split only if it has class folders; otherwise it may hold locomotives."""
    return {path[0] for path in parts.values() if len(path) > 1 and split_named(path[0])}


def _check_nested_splits(tree: trees.Tree, parts: dict[str, list[str]], has_splits: bool) -> None:
    """Read as classes, `a/train/cat` and `a/test/cat` would leak cats between the splits."""
    splits_in = collections.defaultdict(set)
    for folder, path in parts.items():
        for depth, word in enumerate(path):
            if split := split_named(word):
                splits_in[folder.rsplit("/", len(path) - depth)[0] if depth else ""].add(split)
    for parent, splits in splits_in.items():
        if len(splits) > 1 and (parent or not has_splits):
            raise UserError(
                f"{tree.describe(parent)} has {' and '.join(sorted(splits))} folders; give the folder "
                "that is laid out as SPLIT/CLASS/FILE, with nothing above the splits."
            )


def _check_empty_classes(tree: trees.Tree, layout: Layout) -> None:
    occupied = {_parent(path) for paths in (tree.files, tree.folders) for path in paths}
    class_parents = {_parent(folder) for folder in layout}
    for folder in tree.folders:
        if folder not in occupied and _parent(folder) in class_parents:
            raise UserError(
                f"The class folder {tree.describe(folder)} is empty; add {tree.kind.noun}s or remove it."
            )


def _remedy(tree: trees.Tree) -> str:
    for path in tree.files:
        if tree.root.is_dir() and (path.lower().endswith(".csv") or trees.is_archive_name(path)):
            return f"put each class in a folder of its own, or give {tree.describe(path)} itself"
    return "give the folder that holds one folder per class, or a CSV of paths and labels"


def _report_unused(tree: trees.Tree, layout: Layout) -> None:
    if unused := [path for path in tree.files if _parent(path) not in layout or not tree.is_wanted(path)]:
        kinds = ", ".join(sorted({posixpath.splitext(path)[1].lower() or "no suffix" for path in unused}))
        _logger.warning(
            "Passed over %d file(s) that are not %ss in a class folder (%s), such as %s.",
            *(len(unused), tree.kind.noun, kinds, tree.describe(unused[0])),
        )
