"""One side of a comparison in a process of its own, which works when it is given a turn."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36), "MALLOC_ARENA_MAX": "1"}
_SECONDS_PER_TURN = 0.5


class Worker:
    """`module` calls `protocol.serve`, and `case` is a dataclass."""

    def __init__(self, module: str, case: Any, form: str, folder: Path, keeps_heap: bool) -> None:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}  # Compile from cold.
        environment |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # The sides share one GPU.
        environment |= KEEP_HEAP if keeps_heap else {}
        command = [sys.executable, "-m", module, json.dumps(dataclasses.asdict(case)), form, str(folder)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.device = ""
        self.seconds: list[float] = []
        self.found: dict[str, np.ndarray] = {}
        self._file = folder / f"{form}.npz"

    def await_built(self) -> None:
        if not self.device:
            self._read()

    def await_warm(self) -> None:
        if not self.found:
            self.await_built()
            self.first_seconds = self._read()[0]
            self.found = dict(np.load(self._file))

    def take_turn(self) -> None:
        print(_SECONDS_PER_TURN, file=self.process.stdin, flush=True)
        self.seconds += self._read()

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def _read(self) -> list[float]:
        assert self.process.stdout is not None
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.process.args!r} failed.")
        reply = json.loads(line)
        self.peak_mib, self.device = reply["peak_mib"], reply["device"]
        return reply["seconds"]
