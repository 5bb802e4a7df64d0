"""Where `fewshot prepare` keeps a benchmark."""

from pathlib import Path

from fewshot_jax.data.files import records, storage
from fewshot_jax.data.files.index import Index
from fewshot_jax.errors import UserError

VERSION = f"{storage.FORMAT}.0.0"
INDEX_FILE = "index.npz"


def prepared_dir(name: str) -> Path:
    return storage.data_dir() / records.BENCHMARK_BUILDER / name / VERSION


def cache_dir(name: str) -> Path:
    return storage.cache_dir(prepared_dir(name).parent)


def benchmark_index(name: str) -> Index:
    if not prepared_dir(name).is_dir():
        what = "omniglot ships at 28x28 only, and its full-size data" if name == "omniglot" else name
        raise UserError(
            f"{what} is not prepared in {storage.data_dir()}; run `fewshot prepare --dataset={name}` "
            "to download it, or add `--source=PATH` if you have a copy."
        )
    return Index.load(prepared_dir(name) / INDEX_FILE, f"run {prepare_again(name)}")


def prepare_again(name: str) -> str:
    return f"`fewshot prepare --dataset={name} --overwrite [--source=PATH]`"
