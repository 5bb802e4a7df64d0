"""Holding back Ctrl-C and SIGTERM until training has saved its work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether a signal is waiting, and delivers it when the block ends.

    A second signal takes effect at once. Several processes would not agree on where to stop, so they
    defer nothing, and neither does a thread that Python gives no signals.
    """
    waiting: list[int] = []
    previous: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def hold(number: int, frame: Any) -> None:
        waiting.append(number)
        restore()

    if threading.current_thread() is threading.main_thread() and jax.process_count() == 1:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, hold)
    try:
        yield lambda: bool(waiting)
    finally:
        restore()
    if waiting:
        signal.raise_signal(waiting[0])
        raise KeyboardInterrupt  # Even if its handler returns, the run must not pass for finished.
