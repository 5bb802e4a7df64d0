"""A folder of Orbax checkpoints."""

import contextlib
import dataclasses
import io
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from fewshot_jax.errors import UserError

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Nested dictionaries of NumPy arrays, by step. A save that is cut short leaves the others whole."""

    folder: Path
    keep: int
    fallback: str  # What the user can do about one that is damaged.

    def step(self) -> int | None:
        """The newest step, if there is one."""
        if not self.folder.is_dir():
            return None
        with self._open() as checkpointer:
            return None if checkpointer.latest is None else checkpointer.latest.step

    def load(self) -> dict[str, Any]:
        """The newest checkpoint."""
        try:
            with _quietly(), self._open() as checkpointer:
                return checkpointer.load()
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"The checkpoint {self.folder / str(self.step())} cannot be read: restore it from a copy, "
                f"or {self.fallback}."
            ) from error

    def fall_back_if_damaged(self) -> None:
        """Moves an unreadable newest checkpoint aside if there is an older one, and otherwise raises."""
        if (step := self.step()) is None:
            return
        try:
            self.load()
        except UserError:
            with self._open() as checkpointer:
                if len(checkpointer.checkpoints) < 2 or jax.process_count() > 1:
                    raise
            aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=self.folder.parent))
            (self.folder / str(step)).rename(aside / str(step))
            logger.warning("The checkpoint of step %d cannot be read, so it moves to %s.", step, aside)
            self.load()

    def save(self, step: int, tree: dict[str, Any]) -> None:
        if jax.process_index():
            return
        try:
            with _quietly(), self._open(cleanup_tmp_directories=True) as checkpointer:
                checkpointer.save(step, tree, force=True)
        except ValueError as error:  # TensorStore reports the system's errors so, with their number.
            if not (code := re.search(r"os_error_code='(\d+)'", str(error))):
                raise
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error

    def _open(self, **options: Any) -> Any:
        # Every process holds the whole state, so none needs to wait for another.
        context = ocp.Context()
        context.multiprocessing.primary_host = jax.process_index()
        context.multiprocessing.active_processes = {jax.process_index()}
        policy = ocp.training.preservation_policies.LatestN(self.keep)
        return ocp.training.Checkpointer(
            self.folder.absolute(), context=context, preservation_policy=policy, **options
        )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Orbax and TensorStore would describe a failure at great length before they raise it."""
    orbax_log = logging.getLogger("absl")
    was_disabled, orbax_log.disabled = orbax_log.disabled, True
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        orbax_log.disabled = was_disabled
