"""Settings for a whole process. Importing the library applies none of them; the commands do."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import platformdirs

from fewshot_jax.runtime.parallel import largest_divisor

# XLA aborts when one CPU device waits 40 s for another, as it can on a busy machine. Allow a week.
_PATIENCE = [
    f"--xla_cpu_collective_call_{what}_timeout_seconds=604800" for what in ("warn_stuck", "terminate")
]


def tune_process(tasks_per_batch: int | None = None) -> None:
    """Prepares this process for speed. Call it before JAX computes anything.

    It gives each core a CPU device, and so tasks of its own; caches compiled programs on disk; and
    returns the compiler's memory. What the user has set through JAX's own variables and flags stays as it is.

    Args:
        tasks_per_batch: The number of CPU devices will divide this.
    """
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.jax_num_cpu_devices < 0:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        jax.config.update("jax_num_cpu_devices", largest_divisor(tasks_per_batch or cores, at_most=cores))
    os.environ["XLA_FLAGS"] = " ".join([*_PATIENCE, os.environ.get("XLA_FLAGS", "")])

    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("fewshot-jax") / "xla")
        )
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        warnings.showwarning = functools.partial(_mend_cache, warnings.showwarning)

    if platform.libc_ver()[0] == "glibc":
        jax.monitoring.register_event_duration_secs_listener(_release_after_compiling)


def _mend_cache(show: Callable[..., None], message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """JAX warns of a cached program that it cannot read, but never replaces it. Shows any other warning."""
    if not (
        damaged := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(message))
    ):
        return show(message, *args, **kwargs)
    for entry in Path(jax.config.jax_compilation_cache_dir).glob(f"{damaged[1]}-*"):
        with contextlib.suppress(OSError):
            entry.unlink()


def _release_after_compiling(event: str, duration_secs: float, **kwargs: str | int) -> None:
    # glibc would keep the 400 MB or so that compiling a training step frees.
    if event.endswith("backend_compile_duration"):
        ctypes.CDLL(None).malloc_trim(0)
