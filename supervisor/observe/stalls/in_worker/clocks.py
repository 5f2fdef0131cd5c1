"""Tells where time went that the event loop's own code did not spend."""

import gc
import os
import threading
import time
from contextlib import suppress
from typing import NamedTuple


class Spent(NamedTuple):
    """Running totals, in seconds."""

    by_the_loop: float
    by_other_threads: float
    waiting_for_a_core: float
    collecting_garbage: float


class Clocks:
    """Made in the loop's thread, and read from another. What the system does not tell reads as zero."""

    def __init__(self) -> None:
        self._loop_clock: int | None = None
        with suppress(AttributeError, OSError):
            time.clock_gettime(clock := time.pthread_getcpuclockid(threading.get_ident()))
            self._loop_clock = clock
        self._schedstat: int | None = None
        with suppress(OSError):
            self._schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        self._collecting = self._collection_began = 0.0
        self._thread_seconds: dict[int, float] = {}
        gc.callbacks.append(self._on_collection)

    def _on_collection(self, phase: str, _: object) -> None:
        if phase == "start":
            self._collection_began = time.monotonic()
        else:
            self._collecting += time.monotonic() - self._collection_began

    def read(self) -> Spent:
        total = time.process_time()
        own = total if self._loop_clock is None else time.clock_gettime(self._loop_clock)
        waiting = 0.0 if self._schedstat is None else int(os.pread(self._schedstat, 128, 0).split()[1]) / 1e9
        return Spent(own, total - own, waiting, self._collecting)

    def busiest_thread(self) -> int | None:
        """The ident of the thread, other than the loop's, that has computed most since the last call."""
        import psutil  # Few workers ever need it.

        before = self._thread_seconds
        self._thread_seconds = now = {
            each.id: each.user_time + each.system_time for each in psutil.Process().threads()
        }
        growth = {
            thread.ident: now.get(thread.native_id or 0, 0) - before.get(thread.native_id or 0, 0)
            for thread in threading.enumerate()
            if thread not in (threading.main_thread(), threading.current_thread())
        }
        return max(growth, key=growth.__getitem__, default=None)
