"""A folder of Orbax checkpoints."""

import dataclasses
import logging
import tempfile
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
        orbax_log = logging.getLogger("absl")  # It would describe a damaged file at great length.
        was_disabled, orbax_log.disabled = orbax_log.disabled, True
        try:
            with self._open() as checkpointer:
                return checkpointer.load()
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"The checkpoint {self.folder / str(self.step())} cannot be read: restore it from a copy, "
                f"or {self.fallback}."
            ) from error
        finally:
            orbax_log.disabled = was_disabled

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
        if jax.process_index() == 0:
            with self._open(cleanup_tmp_directories=True) as checkpointer:
                checkpointer.save(step, tree, force=True)

    def _open(self, **options: Any) -> Any:
        # Every process holds the whole state, so none needs to wait for another.
        context = ocp.Context()
        context.multiprocessing.primary_host = jax.process_index()
        context.multiprocessing.active_processes = {jax.process_index()}
        policy = ocp.training.preservation_policies.LatestN(self.keep)
        return ocp.training.Checkpointer(
            self.folder.absolute(), context=context, preservation_policy=policy, **options
        )
