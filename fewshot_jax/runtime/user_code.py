"""A user's own code, named as `FILE.py:NAME`. A stored name is never run unless the user gives it."""

import functools
import hashlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from fewshot_jax.errors import UserError
from fewshot_jax.runtime.paths import user_path


def names_code(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def absolute(name: str) -> str:
    """The same code, named so that it is found from any folder."""
    path, attribute = _parts(name)
    return f"{path.absolute()}:{attribute}"


def short(name: str) -> str:
    """Code without its folder, which may move. Any other name stays as it is."""
    return f"{_parts(name)[0].name}:{_parts(name)[1]}" if names_code(name) else name


def source_of(name: str) -> bytes:
    if not (path := _parts(name)[0]).is_file():
        raise UserError(f"There is no file {path}: name your own code as FILE.py:NAME.")
    return path.read_bytes()


def load(name: str) -> Any:
    """Runs the file, once, and returns its `NAME`."""
    path, attribute = _parts(name)
    source_of(name)
    if not hasattr(module := run_file(path), attribute):
        raise UserError(f"{path} defines no {attribute}: check the name.")
    return getattr(module, attribute)


def run_file(path: Path) -> ModuleType:
    return _module(path.absolute(), path.read_bytes())


def trusted(stored: str, given: Iterable[str], what: str) -> str:
    """A stored name, if it is no code. Otherwise that code in the `given` file of the same name."""
    if not names_code(stored):
        return stored
    path, attribute = _parts(stored)
    files = {(_parts(each)[0] if names_code(each) else user_path(each)).absolute() for each in given}
    namesakes = [path] if path in files else sorted(file for file in files if file.name == path.name)
    if len(namesakes) == 1:
        return f"{namesakes[0]}:{attribute}"
    if namesakes:
        raise UserError(
            f"This model's {what}, {stored}, may be in {namesakes[0]} or {namesakes[1]}: trust only one."
        )
    raise UserError(
        f"This model's {what} is code, {stored}: if you trust that file, name it with --trust=FILE.py."
    )


def _parts(name: str) -> tuple[Path, str]:
    file, _, attribute = name.rpartition(":")
    return user_path(file), attribute


@functools.cache
def _module(path: Path, source: bytes) -> ModuleType:
    """As a script can, it imports from its own folder and from the working directory."""
    sys.path += [str(folder) for folder in (Path.cwd(), path.parent) if str(folder) not in sys.path]
    name = f"_{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(source, path, "exec"), vars(module))
    return module
