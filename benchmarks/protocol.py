"""What every side of the comparison does, and how it talks to the process that alternates them."""

import abc
import json
import resource
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Case

CLASSES, PER_CLASS = 25, 40
GPU_REPEATS = 50  # A GPU takes so many steps, or batches of test tasks, before the host waits for it.
# On a CPU, every tuned form keeps its heap. On a GPU, each is a CUDA graph with cuDNN's autotuning.
TUNED_FORMS = {
    "cpu": ("allocator", "threads", "compile", "vmap"),
    "gpu": ("graph", "streams", "compile", "vmap"),
}


def random_images(case: Case) -> np.ndarray:
    """uint8 [CLASSES * PER_CLASS, size, size, channels]. Time does not depend on what images show."""
    shape = (CLASSES * PER_CLASS, case.size, case.size, case.channels)
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


class Side(abc.ABC):
    """`shared` is a file of initial weights and of the rows of the first tasks, which JAX's side writes."""

    platform: str  # cpu or gpu

    @abc.abstractmethod
    def __init__(self, case: Any, form: str, shared: Path) -> None: ...

    @abc.abstractmethod
    def first(self) -> Mapping[str, np.ndarray]:
        """Works on the shared tasks. Returns their mean `loss` and, in training, its gradient by weight."""

    @abc.abstractmethod
    def work(self) -> int:
        """Samples new tasks and trains on them, or evaluates them. Returns how many times it did."""

    def peak_bytes(self) -> int:
        """The most memory in use so far: the process's or, on a GPU, that of the arrays there."""
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts KiB.


def serve(side_type: type[Side], case_type: type = Case) -> None:
    """Reports when built and when warmed up, then works for as many seconds as each line of input asks."""
    case, form, folder = case_type(**json.loads(sys.argv[1])), sys.argv[2], Path(sys.argv[3])
    side = side_type(case, form, folder / "shared.npz")
    _reply(side, [])
    started = time.perf_counter()
    np.savez(folder / f"{form}.npz", allow_pickle=False, **side.first())
    first_seconds = time.perf_counter() - started
    if side.platform == "gpu":
        side.work()  # Its batches can have another shape than the first.
    _reply(side, [first_seconds])
    for line in sys.stdin:
        seconds: list[float] = []
        deadline = time.perf_counter() + float(line)
        while (started := time.perf_counter()) < deadline:
            repeats = side.work()
            seconds.append((time.perf_counter() - started) / repeats)
        _reply(side, seconds)


def _reply(side: Side, seconds: list[float]) -> None:
    reply = {"seconds": seconds, "peak_mib": side.peak_bytes() / 2**20, "device": side.platform}
    print(json.dumps(reply), flush=True)
