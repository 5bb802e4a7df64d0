"""The datasets that a run names, opened with one preprocessing."""

import dataclasses
from collections.abc import Mapping, Sequence

from fewshot_jax.data import BENCHMARKS, Dataset, Preprocessing, default_preprocessing, load_dataset
from fewshot_jax.data.regression import Scaling, is_regression, load_regression
from fewshot_jax.errors import UserError
from fewshot_jax.nets.conv4 import SMALLEST_IMAGE
from fewshot_jax.paths import user_path


def parse_names(names: str) -> list[str]:
    """Splits a comma-separated list, unless it is one path. Paths become absolute, to work from anywhere."""

    def is_path(name: str) -> bool:
        return bool(name) and name not in BENCHMARKS and user_path(name).exists()

    parts = [names] if is_path(names) else [part.strip() for part in names.split(",") if part.strip()]
    return [str(user_path(part).absolute()) if is_path(part) else part for part in parts]


def open_dataset(name: str, encoding: Preprocessing | Scaling, for_testing: bool = False) -> Dataset:
    """Images under a preprocessing, or regression tasks under a scaling."""
    if is_regression(name) != isinstance(encoding, Scaling):
        raise UserError(f"Regression tasks and images cannot be mixed: leave out {name}.")
    return (
        load_regression(name, encoding)
        if isinstance(encoding, Scaling)
        else load_dataset(name, encoding, for_testing=for_testing)
    )


def shared_preprocessing(names: Sequence[str], image_size: int | None) -> Preprocessing:
    """The least that loses nothing of any dataset's default: the largest size and the most channels."""
    defaults = [default_preprocessing(name) for name in names]
    shared = Preprocessing(
        max(each.size for each in defaults),
        max(each.channels for each in defaults),
        all(each.invert for each in defaults),
    )
    return resized(shared, image_size)


def resized(preprocessing: Preprocessing, size: int | None) -> Preprocessing:
    if size is None:
        return preprocessing
    if size < SMALLEST_IMAGE:
        raise UserError(f"The image size is {size}, but the backbones need at least {SMALLEST_IMAGE}.")
    return dataclasses.replace(preprocessing, size=size)


def describe(datasets: Sequence[Dataset]) -> Mapping[str, str]:
    """The columns by which a result names its data."""
    fields = {"dataset": "name", "edition": "edition", "fingerprint": "fingerprint"}
    return {column: ",".join(getattr(each, field) for each in datasets) for column, field in fields.items()}
