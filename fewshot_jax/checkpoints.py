"""A folder of Orbax checkpoints."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from fewshot_jax.errors import UserError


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
            with self._open() as checkpointer:
                return checkpointer.load()
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"The checkpoint {self.folder / str(self.step())} cannot be read: restore it from a copy, "
                f"or {self.fallback}."
            ) from error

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
