"""The files of one kind that a path stands for: a file, a folder, an archive or a table."""

import logging
from pathlib import Path, PurePosixPath

from fewshot_jax.data.encoding import Items
from fewshot_jax.data.files import folders, tables, trees
from fewshot_jax.data.files.entries import FileKind, Source
from fewshot_jax.errors import UserError

logger = logging.getLogger(__name__)


def is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in tables.SUFFIXES


def source(path: Path, kind: FileKind, several: bool = False) -> Source:
    """With `several`, a table's label may join any number of them."""
    if not path.is_file():
        return folders.folder_source(path, kind)
    if trees.is_archive_name(path.name):
        return folders.archive_source(path, kind)
    if is_table(path):
        return tables.table_source([path], kind, several=several)
    raise UserError(
        f"{path} is not a folder, a zip or tar archive, a CSV file or an .npz file; give one of those."
    )


def labelled(path: Path, kind: FileKind, several: bool) -> Items:
    if path.is_file() and not is_table(path):
        raise UserError(
            f"This model takes {kind.noun}s, but {path} is no folder or table of them: "
            + ("unpack it." if trees.is_archive_name(path.name) else "name another model.")
        )
    entries = source(path, kind, several).entries()
    paths, labels = zip(*((entry.name, entry.label) for entry in entries), strict=True)
    classes = set(labels)
    for label in () if is_table(path) else sorted(classes):
        if outer := [parent for parent in map(str, PurePosixPath(label).parents) if parent in classes]:
            raise UserError(
                f"{path} has {kind.noun}s in both {outer[0]} and {label}: put one class in one folder, and "
                "different classes side by side."
            )
    return Items(paths, paths, labels)


def unlabelled(path: Path, kind: FileKind) -> Items:
    if is_table(path):
        paths, rest = tables.listed_files(path, kind)
        return Items(paths, paths, (), rest.columns)
    if path.is_file() and trees.is_archive_name(path.name):
        raise UserError(f"{path} is an archive: unpack it, and give the folder.")
    if path.is_file():
        return Items([str(path)], [str(path)])
    tree = trees.folder_tree(path, kind)
    if not (paths := [tree.describe(file) for file in tree.files if tree.is_wanted(file)]):
        raise UserError(f"{tree.root} holds no {kind.noun}s: give a folder that does.")
    if others := [file for file in tree.files if not tree.is_wanted(file)]:
        logger.info("Passed over %d file(s) that are not %ss, such as %s.", len(others), kind.noun, others[0])
    return Items(paths, paths)
