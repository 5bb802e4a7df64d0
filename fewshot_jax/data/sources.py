"""The datasets that a run names."""

from collections.abc import Mapping, Sequence

from fewshot_jax.data.dataset import Dataset, Format
from fewshot_jax.data.loading import BUILT_IN, default_format
from fewshot_jax.errors import UserError
from fewshot_jax.runtime import user_code
from fewshot_jax.runtime.paths import user_path


def parse_names(names: str) -> list[str]:
    """Splits a comma-separated list, unless it is one path. Paths become absolute, to work from anywhere."""

    def is_path(name: str) -> bool:
        return bool(name) and name not in BUILT_IN and user_path(name).exists()

    def absolute(name: str) -> str:
        if user_code.names_code(name):
            return user_code.absolute(name)
        return str(user_path(name).absolute()) if is_path(name) else name

    parts = [names] if is_path(names) else [part.strip() for part in names.split(",") if part.strip()]
    return list(map(absolute, parts))


def shared_format(names: str) -> Format:
    """One format for all the datasets that a run trains on."""
    if not (formats := [default_format(name) for name in parse_names(names)]):
        raise UserError("data.name is empty: give a dataset's name or a path.")
    first, *others = formats
    alike = [each.encoding for each in others if type(each.encoding) is type(first.encoding)]
    return first._replace(encoding=first.encoding.shared(alike))


def describe(datasets: Sequence[Dataset]) -> Mapping[str, str]:
    """The columns by which a result names its data."""
    fields = {"dataset": "name", "edition": "edition", "fingerprint": "fingerprint"}
    return {column: ",".join(getattr(each, field) for each in datasets) for column, field in fields.items()}
