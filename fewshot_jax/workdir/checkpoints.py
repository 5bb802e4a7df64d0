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

from fewshot_jax.errors import UserError

logger = logging.getLogger(__name__)

_ITEM = "state"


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
        with self._open() as manager:
            return manager.latest_step()

    def load(self) -> dict[str, Any]:
        """The newest checkpoint."""
        try:
            with _quietly(), self._open() as manager:
                return manager.restore(None)[_ITEM]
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
            with self._open() as manager:
                if len(manager.all_steps()) < 2 or jax.process_count() > 1:
                    raise
            aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=self.folder.parent))
            (self.folder / str(step)).rename(aside / str(step))
            logger.warning("The checkpoint of step %d cannot be read, so it moves to %s.", step, aside)
            self.load()

    def save(self, step: int, tree: dict[str, Any]) -> None:
        if jax.process_index():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with _quietly(), self._open(cleanup_tmp_directories=True) as manager:
                manager.save(step, {_ITEM: tree}, force=True)
        except ValueError as error:  # TensorStore reports the system's errors so, with their number.
            if not (code := re.search(r"os_error_code='(\d+)'", str(error))):
                raise
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error

    def _open(self, **options: Any) -> Any:
        import orbax.checkpoint as ocp  # Only here, as it is slow to import and labelling needs none.

        # Every process holds the whole state, so none needs to wait for another.
        alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
        settings = ocp.CheckpointManagerOptions(
            max_to_keep=self.keep,
            create=False,
            enable_async_checkpointing=False,
            multiprocessing_options=alone,
            **options,
        )
        handlers = {_ITEM: ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)}
        return ocp.CheckpointManager(self.folder.absolute(), options=settings, item_handlers=handlers)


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
