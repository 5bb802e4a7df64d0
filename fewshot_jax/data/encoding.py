"""The contracts of a kind of input."""

import abc
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from fewshot_jax.errors import UserError
from fewshot_jax.task import Task


@dataclasses.dataclass(frozen=True)
class Encoding(abc.ABC):
    """How inputs become stored arrays, on the host, and those floats, on the device. A workdir records it."""

    kind: ClassVar[str]  # Its name in records, and what messages call the inputs.
    transforms: ClassVar[tuple[str, ...]] = ()  # The config keys for augmentation that apply to it.
    dtype: ClassVar[type] = np.float32  # Of the stored arrays.
    is_sequence: ClassVar[bool] = False  # Whether their first axis has any length, with zeros as padding.
    batch_values: ClassVar[int] = 224 * 224 * 3  # With more, a batch's activations outgrow a CPU's cache.

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one stored input. For sequences, that of a short one."""

    @property
    @abc.abstractmethod
    def backbones(self) -> tuple[str, ...]:
        """The built-in backbones that take such inputs. The first is the default."""

    def to_float(self, stored: jax.Array) -> jax.Array:
        """[n, *shape] -> what a backbone gets."""
        return stored

    def to_units(self, floats: np.ndarray) -> np.ndarray:
        """A backbone's inputs in the data's own units, for plots."""
        return floats

    def floats(self, task: Task) -> Task:
        """`to_float` for a whole task."""
        return task.map_inputs(self.to_float)

    def resized(self, size: int | None) -> Self:
        """The same at another size, if one is given."""
        if size is not None:
            raise UserError(f"{self.kind.capitalize()} cannot be resized: leave out the image size.")
        return self

    def shared(self, others: Sequence[Any]) -> Self:
        """One encoding for the datasets of this and of `others` of its kind."""
        return self

    def columns(self) -> dict[str, Any]:
        """What a row of results says of it."""
        return {}

    def record(self) -> dict[str, Any]:
        """As JSON values."""
        return {"kind": self.kind} | dataclasses.asdict(self)


class Items(NamedTuple):
    """Inputs that a file or folder holds.

    Attributes:
        columns: The other headings and cells of their table, which results repeat.
        texts: The inputs themselves, if they are cells of that table.
    """

    items: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[str] = ()
    columns: Sequence[tuple[str, Sequence[str]]] = ()
    texts: Sequence[str] = ()


class Preview(NamedTuple):
    """What a page shows of an input: an `image` or `audio` as a data URL, or `text`."""

    form: str
    content: str


@dataclasses.dataclass(frozen=True)
class Reader[Encoded: Encoding](abc.ABC):
    """Encodes single inputs as users hold them. An item is an input or its path, and its content is read."""

    encoding: Encoded
    version: ClassVar[str] = ""  # It changes when the same content could give another array.
    heading: ClassVar[str] = "path"  # Of a table's column of inputs.
    window: ClassVar[int] = 128  # Inputs that are read together. It is a multiple of the usual batches.
    most_previews: ClassVar[int] = 0  # In one page of about 15 MB.

    @abc.abstractmethod
    def items(self, inputs: Any) -> list[Any]:
        """The items of a list, an array or a table."""

    @abc.abstractmethod
    def read(self, item: Any, name: str) -> Any:
        """The item's content. It raises a `UserError` that says `name`."""

    @abc.abstractmethod
    def digest(self, content: Any) -> bytes:
        """What identifies the content."""

    @abc.abstractmethod
    def encode(self, content: Any, name: str) -> np.ndarray:
        """The stored array."""

    @abc.abstractmethod
    def labelled(self, path: Path, several: bool = False) -> Items:
        """The examples in a file or folder. With `several`, a label may join any number of them."""

    @abc.abstractmethod
    def unlabelled(self, path: Path) -> Items:
        """The inputs in a file or folder."""

    def is_distinctive(self, content: Any) -> bool:
        """Whether equal content is a copy of it, and not equal by chance."""
        return True

    def for_examples(self, items: Sequence[Any], names: Sequence[str]) -> Encoded:
        """The encoding for this support set."""
        return self.encoding

    def name(self, item: Any, index: int) -> str:
        """What a message calls the item."""
        return os.fspath(item) if isinstance(item, str | os.PathLike) else f"{self.encoding.kind}[{index}]"

    def cell(self, item: Any) -> str:
        """What stands for the item in a table that `labelled` reads."""
        return os.path.abspath(item)  # noqa: PTH100 (keeps links' names)

    def preview(self, item: Any) -> Preview:
        """It raises a `UserError` if the item cannot be read."""
        raise UserError(f"A page cannot show {self.encoding.kind}.")
