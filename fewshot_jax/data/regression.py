"""Regression datasets: rows of inputs and real targets, grouped by task as images are by class."""

import dataclasses
import hashlib
import logging
import zipfile
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fewshot_jax.data.class_split import assign_splits, split_named
from fewshot_jax.data.dataset import SPLITS, Dataset, Split
from fewshot_jax.data.functions import FAMILIES
from fewshot_jax.errors import UserError
from fewshot_jax.paths import user_path

logger = logging.getLogger(__name__)

MAX_BYTES = 2**32
_TASKS = {"train": 10_000, "val": 2000, "test": 2000}
_POINTS = 256
_FEWEST_TASKS = 15


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Values are shifted by the means and divided by the scales. A workdir records it.

    All targets share one scale, so that a squared error converts back exactly.
    """

    input_mean: Sequence[float] = (0.0,)
    input_scale: Sequence[float] = (1.0,)
    target_mean: Sequence[float] = (0.0,)
    target_scale: float = 1.0

    def __post_init__(self) -> None:
        for field in ("input_mean", "input_scale", "target_mean"):
            object.__setattr__(self, field, tuple(map(float, getattr(self, field))))


@dataclasses.dataclass(frozen=True, eq=False)
class Rows(Split):
    """Its `images` are float32 inputs [rows, features], and its classes are tasks."""

    targets: np.ndarray  # float32 [rows, outputs]

    def only(self, kept: np.ndarray) -> "Rows":
        subset = super().only(kept)
        return Rows(self.images[kept], subset.class_names, subset.class_sizes, self.targets[kept])


@dataclasses.dataclass(frozen=True, eq=False)
class RegressionData(Dataset):
    scaling: Scaling = dataclasses.field(default_factory=Scaling)


def is_regression(name: str) -> bool:
    return name in FAMILIES or name.lower().endswith(".npz")


def load_regression(name: str, scaling: Scaling | None = None) -> RegressionData:
    """Opens a family of functions, or an .npz file that holds the arguments of `from_tasks`."""
    if name in FAMILIES:
        return _generate(name, scaling or Scaling())
    path = user_path(name)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{name} holds more than {MAX_BYTES >> 30} GiB of arrays: use a part of it.")
        with np.load(path) as file:
            arrays = {key: file[key] for key in ("inputs", "targets", "tasks", "splits") if key in file}
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot read {name} ({error}): save arrays of numbers or text with numpy.savez."
        ) from error
    if missing := [key for key in ("inputs", "targets", "tasks") if key not in arrays]:
        raise UserError(f"{name} has no array named {missing[0]!r}: it needs inputs, targets and tasks.")
    return from_tasks(**arrays, scaling=scaling, name=path.name)


def from_tasks(
    inputs: ArrayLike,
    targets: ArrayLike,
    tasks: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    scaling: Scaling | None = None,
    name: str = "arrays",
) -> RegressionData:
    """Makes a regression dataset.

    Args:
        inputs: [rows] or [rows, features].
        targets: [rows] or [rows, outputs].
        tasks: Which task each row belongs to, as numbers or strings.
        splits: "train", "val" or "test" for each row. By default the tasks are split by their names.
        scaling: By default the training tasks get a mean of 0 and a deviation of 1.
        name: What messages and results call the data.
    """
    x, y = _as_matrix(inputs, "inputs"), _as_matrix(targets, "targets")
    given = np.full(len(x), "train") if splits is None else np.asarray(splits).astype(str)
    for what, shape in (("targets", y.shape[:1]), ("tasks", np.shape(tasks)), ("splits", given.shape)):
        if shape != (len(x),):
            raise UserError(f"{what} has shape {shape}: give one for each of the {len(x)} rows of inputs.")
    if np.any(missing := np.asarray(tasks) != np.asarray(tasks)):
        raise UserError(f"tasks[{missing.argmax()}] is missing: fill it in or leave the row out.")
    (names, task_of_row), (words, word_of_row) = (
        np.unique(labels, return_inverse=True) for labels in (np.asarray(tasks).astype(str), given)
    )
    if unknown := [word for word in words.tolist() if not split_named(word)]:
        raise UserError(f"splits holds {unknown[0]!r}: use train, val or test.")
    if splits is None and len(names) < _FEWEST_TASKS:
        raise UserError(f"{name} has {len(names)} tasks: give at least {_FEWEST_TASKS}, or their splits.")
    pairs = np.divmod(np.unique(task_of_row * len(words) + word_of_row), len(words))
    split_of, notices = assign_splits(
        name, zip(names[pairs[0]].tolist(), map(split_named, words[pairs[1]]), strict=True)
    )
    for notice in notices:
        logger.info("%s", notice)

    order = np.argsort(task_of_row, kind="stable")
    homes, sizes = np.array([split_of[task] for task in names.tolist()]), np.bincount(task_of_row)
    parts = {}
    for split in (split for split in SPLITS if split in homes):
        rows = order[np.repeat(homes == split, sizes)]
        parts[split] = Rows(x[rows], tuple(names[homes == split].tolist()), sizes[homes == split], y[rows])
    return _scaled(
        name, f"{x.shape[1]} inputs, {y.shape[1]} targets", parts, scaling or _standardising(parts)
    )


def _generate(family: str, scaling: Scaling) -> RegressionData:
    parts = {}
    for stream, (split, count) in enumerate(_TASKS.items()):
        random = np.random.default_rng(stream)
        x = random.uniform(-5, 5, (count, _POINTS))
        names = tuple(f"{family} {split} {index}" for index in range(count))
        parts[split] = Rows(
            x.reshape(-1, 1), names, np.full(count, _POINTS), FAMILIES[family](random, x).reshape(-1, 1)
        )
    # Sines differ in their last bits between machines, so the data is known by its recipe.
    return dataclasses.replace(_scaled(family, "generated", parts, scaling), fingerprint=f"{family}-1")


def _as_matrix(values: ArrayLike, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise UserError(f"{what} is {array.dtype} of shape {array.shape}: give numbers, one row per example.")
    array = array.reshape(len(array), -1).astype(np.float64)
    if not (finite := np.isfinite(array).all(axis=1)).all():
        raise UserError(f"{what}[{finite.argmin()}] is not finite: fill it in or leave the row out.")
    return array


def _standardising(parts: dict[str, Rows]) -> Scaling:
    rows = parts.get("train") or next(iter(parts.values()))
    spread, target_spread = rows.images.std(axis=0), float(np.sqrt(rows.targets.var(axis=0).mean()))
    varies = np.ptp(rows.images, axis=0) > 0
    return Scaling(
        rows.images.mean(axis=0),
        np.where(varies, spread, 1).tolist(),
        rows.targets.mean(axis=0),
        target_spread or 1.0,
    )


def _scaled(name: str, edition: str, parts: dict[str, Rows], scaling: Scaling) -> RegressionData:
    digest, splits = hashlib.sha256(), {}
    for split, rows in parts.items():
        found, expected = (
            (rows.images.shape[1], rows.targets.shape[1]),
            (len(scaling.input_mean), len(scaling.target_mean)),
        )
        if found != expected:
            raise UserError(
                f"{name} has {found} inputs and targets, but the model has {expected}: use other data."
            )
        digest.update(repr((split, rows.class_names, rows.class_sizes.tolist())).encode())
        digest.update(rows.images.data)
        digest.update(rows.targets.data)
        splits[split] = dataclasses.replace(
            rows,
            images=((rows.images - scaling.input_mean) / scaling.input_scale).astype(np.float32),
            targets=((rows.targets - scaling.target_mean) / scaling.target_scale).astype(np.float32),
        )
    return RegressionData(
        name, edition, digest.hexdigest()[:16], splits, "give its tasks such a split", scaling
    )
