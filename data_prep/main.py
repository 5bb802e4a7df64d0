"""Prepares a benchmark, from its official download or from a copy that you have.

fewshot prepare --dataset=mini_imagenet [--source=PATH]
"""

from absl import flags

from fewshot_jax.data import BENCHMARKS
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.command import run
from fewshot_jax.runtime.paths import user_path

from .prepare import prepare
from .recipes import recipe

_DATASET = flags.DEFINE_string("dataset", None, f"One of {', '.join(BENCHMARKS)}.")
_SOURCE = flags.DEFINE_string(
    "source", None, "A folder, archive or array file that holds the data. By default it is downloaded."
)
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace what is already prepared under this name.")


def main(argv: list[str]) -> None:
    if not _DATASET.value:
        raise UserError(f"Say what to prepare with --dataset, one of {', '.join(BENCHMARKS)}.")
    if _SOURCE.value == "":
        raise UserError("--source is empty; give a path, or leave it out to download the data.")
    source = user_path(_SOURCE.value).resolve() if _SOURCE.value else None
    prepare(recipe(_DATASET.value), source, overwrite=_OVERWRITE.value)


if __name__ == "__main__":
    run(main)
