"""Settings for a whole process. Importing the library applies none of them; the commands do."""

import ctypes
import os
import platform

import jax
import platformdirs

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def tune_process(tasks_per_batch: int | None = None) -> None:
    """Prepares this process for speed. Call it before JAX computes anything.

    It gives each core a CPU device, and so tasks of its own; keeps freed memory; and caches compiled
    programs on disk. What the user has set through JAX's own variables and flags stays as it is.

    Args:
        tasks_per_batch: The number of CPU devices will divide this.
    """
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        devices = max(count for count in range(1, cores + 1) if (tasks_per_batch or count) % count == 0)
        jax.config.update("jax_num_cpu_devices", devices)

    if platform.libc_ver()[0] == "glibc":
        # Otherwise every step maps its large buffers afresh, and pays a page fault for each 4 KiB.
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("fewshot-jax") / "xla")
        )
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
