"""Watches workers from outside: their heartbeat on the scoreboard, and their CPU and memory."""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from supervisor.master.children import Children
from supervisor.master.lifecycle.events import Sample
from supervisor.system.log import logger

INTERVAL = 0.1
_HEARTBEAT_PERIOD = 0.25
_MEMORY_PERIOD = 0.5


class Usage(NamedTuple):
    cpu_seconds: float = 0.0
    rss: int = 0
    private_memory: int = 0


@dataclass
class Vitals:
    cpu_mark: tuple[float, float]
    """The time and the CPU seconds from which `cpu_percent` is counted next."""
    usage: Usage = field(default_factory=Usage)
    cpu_percent: float = 0.0
    measured_serving: bool = False
    heartbeat: int = 0
    silent_for: float = 0.0

    def record(self, usage: Usage, now: float, is_serving: bool) -> None:
        self.usage = usage
        self.measured_serving |= is_serving
        then, spent = self.cpu_mark
        if now - then >= _MEMORY_PERIOD:  # The kernel counts in steps too coarse for a shorter span.
            self.cpu_percent = 100 * (usage.cpu_seconds - spent) / (now - then)
            self.cpu_mark = now, usage.cpu_seconds

    @property
    def blocked_for(self) -> float:
        return max(self.silent_for - _HEARTBEAT_PERIOD, 0.0)


class Monitor:
    def __init__(self, loop: asyncio.AbstractEventLoop, children: Children, watch_memory: bool) -> None:
        self._vitals: dict[int, Vitals] = {}
        self._loop = loop
        self._children = children
        self.watch_memory = watch_memory
        self._has_warned = False
        self._sampled_at = self._measured_at = loop.time()
        self._measuring: asyncio.Task[None] | None = None

    def vitals(self, child: int) -> Vitals:
        if child not in self._vitals:
            self._vitals[child] = Vitals((self._loop.time(), 0.0))
        return self._vitals[child]

    def sample(self) -> dict[int, Sample]:
        now = self._loop.time()
        # If the master itself was paused, the workers may have been too, and are not to blame.
        elapsed = min(now - self._sampled_at, 5 * INTERVAL)
        self._sampled_at = now
        samples = {}
        is_due = now - self._measured_at >= _MEMORY_PERIOD
        for row, process in self._children.by_row.items():
            reading = self._children.board.read(row)
            vitals = self.vitals(process.id)
            # Before its first heartbeat a worker is importing the app, which has a limit of its own.
            is_silent = reading.heartbeat == vitals.heartbeat and reading.heartbeat > 0
            vitals.silent_for = vitals.silent_for + elapsed if is_silent else 0.0
            vitals.heartbeat = reading.heartbeat
            memory = vitals.usage.private_memory if vitals.measured_serving else None
            samples[process.id] = Sample(vitals.blocked_for, reading.started, memory)
            is_due |= process.is_promoted and memory is None
        self._vitals = {child: self._vitals[child] for child in samples}
        if self.watch_memory and is_due:
            self.measure()
        return samples

    def measure(self) -> asyncio.Task[None]:
        if self._measuring is None or self._measuring.done():
            self._measured_at = self._loop.time()
            self._measuring = self._loop.create_task(self._measure())
        return self._measuring

    async def _measure(self) -> None:
        pids = {process.id: process.pid for process in self._children.by_row.values() if process.pid}
        serving = {process.id for process in self._children.by_row.values() if process.is_promoted}
        # A thread reads it, since that walks the page tables under a lock that the worker may hold.
        found, obstacle = await asyncio.to_thread(_read_usage, pids)
        if obstacle and self.watch_memory and not self._has_warned:
            self._has_warned = True
            logger.warning("--max-memory cannot hold, since a worker's memory cannot be read: %r", obstacle)
        for child, usage in found.items():
            self.vitals(child).record(usage, self._loop.time(), child in serving)


def _read_memory(process: psutil.Process) -> tuple[int, int]:
    """Resident and private memory. Where only root may ask for the latter, as on macOS, all counts as it."""
    try:
        memory = process.memory_full_info()
    except psutil.AccessDenied, OSError:
        resident = process.memory_info().rss
        return resident, resident
    return memory.rss, memory.uss or memory.rss


def _read_usage(pids: dict[int, int]) -> tuple[dict[int, Usage], Exception | None]:
    """What could be read, and why the rest could not."""
    found, obstacle = {}, None
    for child, pid in pids.items():
        try:
            process = psutil.Process(pid)
            found[child] = Usage(sum(process.cpu_times()[:2]), *_read_memory(process))
        except psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError:
            pass  # It has exited meanwhile.
        except (psutil.Error, OSError) as error:
            obstacle = error
    return found, obstacle
