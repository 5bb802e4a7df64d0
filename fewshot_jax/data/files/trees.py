"""Folders and archives as trees of files, without operating-system litter. Nothing is extracted."""

import contextlib
import functools
import hashlib
import io
import lzma
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from fewshot_jax.data.files.code_pages import is_other_script
from fewshot_jax.data.files.entries import FileKind, check_file_size, read_bytes
from fewshot_jax.errors import UserError

MAX_EXPANSION = 200
_FREE_EXPANSION_BYTES = 2**31
_UTF8_FLAG = 0x800
_TAR_PADDING_BYTES = 2**20
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_LITTER = re.compile(
    r"(^|/)(\.[^/]+|__macosx|__pycache__|thumbs\.db|desktop\.ini|icon\r|@eadir|\$recycle\.bin"
    r"|system volume information|lost\+found)(/|$)",
    re.IGNORECASE,
)
# A run's folder may lie inside its data's, and its plots are not a class.
_WORKDIR_FILES = frozenset(("config.json", "classes.json"))
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)


class Tree(NamedTuple):
    """Paths are relative and use `/`. An archive's files come in the order that is quick to read."""

    root: Path
    files: list[str]
    folders: list[str]
    read: Callable[[str], bytes]
    kind: FileKind
    is_wanted: Callable[
        [str], bool
    ]  # Whether a file is of that kind: by a usual suffix, or else by its first bytes.

    def describe(self, path: str) -> str:
        return f"{self.root}/{path}"


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(_ARCHIVE_SUFFIXES)


def is_workdir(folder: Path) -> bool:
    return all((folder / name).exists() for name in _WORKDIR_FILES)


def signature(paths: Iterable[str]) -> str:
    """Returns a string that changes when one of the files is added, removed, renamed or written."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path))
        with contextlib.suppress(OSError):  # Reading the file reports what is wrong with it.
            stat = os.stat(path)  # noqa: PTH116 (Path objects would triple the time)
            digest.update(b"\0%d %d %d\0" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return digest.hexdigest()


def folder_tree(root: Path, kind: FileKind) -> Tree:
    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename} ({error.strerror}); check its name and permissions.")

    files: list[str] = []
    folders: list[str] = []
    for parent, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(parent)
        if here != root and _WORKDIR_FILES.issubset(names):
            subfolders.clear()
            files.append(f"{here.relative_to(root).as_posix()}/config.json")  # Its folder is not empty.
            continue
        if here.is_symlink() and any(here.samefile(ancestor) for ancestor in here.parents):
            raise UserError(f"{here} links to a folder that contains it; remove the link.")
        prefix = "".join(f"{part}/" for part in here.relative_to(root).parts)
        subfolders[:] = sorted(name for name in subfolders if not _LITTER.search(name))
        folders += (prefix + name for name in subfolders)
        files += (prefix + name for name in sorted(names) if not _LITTER.search(name))

    def is_wanted(path: str) -> bool:
        return kind.has_name(path) or ((root / path).is_file() and kind.has_header(root / path))

    return Tree(root, files, folders, lambda path: read_bytes(f"{root}/{path}"), kind, is_wanted)


def file_names(root: Path) -> Iterator[str]:
    """The names of a folder's files, found only as far as they are asked for. Links are entered once."""
    seen = set()
    for parent, subfolders, names in os.walk(root, followlinks=True):
        is_new = (place := os.path.realpath(parent)) not in seen and not _WORKDIR_FILES.issubset(names)
        seen.add(place)
        subfolders[:] = sorted(name for name in subfolders if is_new and not _LITTER.search(name))
        yield from (name for name in names if is_new and not _LITTER.search(name))


class _Member(NamedTuple):
    name: str
    size: int
    is_folder: bool
    open: Callable[[], IO[bytes] | None]


@contextlib.contextmanager
def archive_tree(archive: Path, kind: FileKind) -> Iterator[Tree]:
    """Opens a zip or tar archive, and refuses one that is damaged, hostile or expands beyond the limit."""
    members: dict[str, _Member] = {}
    folders = []

    @functools.cache
    def has_header(path: str) -> bool:
        with _reporting_damage(archive), members[path].open() or io.BytesIO() as file:
            return kind.has_header(file)

    def is_wanted(path: str) -> bool:
        return kind.has_name(path) or has_header(path)

    def read(path: str) -> bytes:
        if is_wanted(path):
            check_file_size(members[path].size, f"{archive}/{path}")
        with _reporting_damage(archive), members[path].open() or io.BytesIO() as file:
            return file.read()

    with contextlib.ExitStack() as stack:
        with _reporting_damage(archive):
            allowance = max(_FREE_EXPANSION_BYTES, MAX_EXPANSION * archive.stat().st_size)
            list_members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
            for member in list_members(archive, stack):
                path = _path_inside(member.name, archive)
                allowance -= member.size
                if allowance < 0:
                    raise UserError(
                        f"{archive} expands to over {MAX_EXPANSION} times its size; "
                        "if you trust it, extract it and give the folder."
                    )
                if path == "." or _LITTER.search(path):
                    continue
                if member.is_folder:
                    folders.append(path)
                else:
                    members[path] = member
        yield Tree(archive, list(members), folders, read, kind, is_wanted)


@contextlib.contextmanager
def _reporting_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{archive} is truncated or damaged ({cause}); copy or download it again.") from error
    except (RuntimeError, KeyError) as error:  # A password, a rare compression method, a dangling link.
        raise UserError(f"{archive} cannot be read in place ({error}); extract it first.") from error


def _path_inside(name: str, archive: Path) -> str:
    path = posixpath.normpath(name.replace("\\", "/"))
    if re.match(r"/|\.\.(/|$)|[A-Za-z]:/", path):
        raise UserError(f"{archive} has a member that points outside it, {name!r}; repack it without that.")
    return path


def _zip_members(archive: Path, stack: contextlib.ExitStack) -> Iterator[_Member]:
    file = stack.enter_context(zipfile.ZipFile(archive))
    legacy = []
    for info in file.infolist():
        name = info.filename
        try:  # macOS writes UTF-8 names without flagging them so.
            name = name if info.flag_bits & _UTF8_FLAG else name.encode("cp437").decode()
        except UnicodeError:
            legacy.append(name)
        yield _Member(name, info.file_size, name.endswith(("/", "\\")), functools.partial(file.open, info))
    if legacy and is_other_script("\n".join(legacy).encode("cp437", "replace"), "cp437"):
        raise UserError(f"The names in {archive} are not in UTF-8; extract it, or pack it with UTF-8 names.")


def _tar_members(archive: Path, stack: contextlib.ExitStack) -> Iterator[_Member]:
    file = stack.enter_context(tarfile.open(archive))  # noqa: SIM115
    for info in file:
        if info.issym() or info.islnk():
            base = posixpath.dirname(info.name) if info.issym() else ""
            _path_inside(posixpath.join(base, info.linkname), archive)
        yield _Member(info.name, info.size, info.isdir(), functools.partial(file.extractfile, info))
    # tarfile takes a cut or garbled header for the end, and stops before gzip's checksum.
    assert file.fileobj is not None
    file.fileobj.seek(file.offset)
    if not file.fileobj.read(_TAR_PADDING_BYTES).startswith(bytes(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("no end marker")
