"""Lists the methods and the datasets.

fewshot methods
fewshot datasets
"""

from tabulate import tabulate

from fewshot_jax.config.files import packaged
from fewshot_jax.data import load_dataset
from fewshot_jax.data.generated.functions import FAMILIES
from fewshot_jax.data.loading import BUILT_IN
from fewshot_jax.errors import UserError
from fewshot_jax.methods import EVERY_METHOD


def methods(argv: list[str]) -> None:
    del argv
    summaries = {name: packaged(name)["__doc__"] for name in EVERY_METHOD}
    print(
        tabulate(
            ((f"configs/{name}.py", text.splitlines()[0]) for name, text in summaries.items()),
            tablefmt="plain",
        )
    )


def datasets(argv: list[str]) -> None:
    del argv
    rows = [(name, _state(name)) for name in BUILT_IN if name not in FAMILIES]
    rows += [(name, "regression, generated") for name in FAMILIES]
    print(tabulate(rows, tablefmt="plain"))
    print("\ndata.name also takes a folder, an archive, a table, an .npz file or your own FILE.py:NAME.")


def _state(name: str) -> str:
    try:
        dataset = load_dataset(name)
    except UserError:
        return f"not ready: run `fewshot prepare --dataset={name}`"
    classes = ", ".join(f"{len(dataset.class_names(split))} {split}" for split in dataset.splits)
    return f"{dataset.edition}; {classes} classes"
