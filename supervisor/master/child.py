"""The master's hold on one process: its channel, its stack pipe and its pid."""

import asyncio
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from supervisor.cluster.in_master.member import Member
from supervisor.ipc.channel import Channel
from supervisor.ipc.handoff_queue import entry_rules
from supervisor.ipc.messages import STACK_BEGIN, STACK_END, FromChild, Tally
from supervisor.settings import Settings
from supervisor.system.signals import STACK_SIGNAL

_LAG_MEMORY = 2.0
_STACK_POLL = 0.01
_STACK_POLLS = 30


class ChildProcess:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        child: int,
        settings: Settings,
        sock: socket.socket,
        on_message: Callable[["ChildProcess", Any], None],
        on_close: Callable[["ChildProcess"], None],
    ) -> None:
        """`sock` is the master's end of the channel."""
        self.id = child
        self.pid: int | None = None
        """A worker's is known only once it has greeted."""
        self.settings = settings
        self.greeted = self.is_promoted = self.in_pool = self.lacks_rules = False
        self.expects_lifespan = self.must_hurry = self.is_retiring = False
        self.entry_rules = entry_rules(settings)
        self.release = 0
        self.tally = Tally()
        self._lags: deque[tuple[float, float]] = deque(maxlen=32)
        self.slot: int | None = None
        self.row: int | None = None
        self.member: Member | None = None
        self._inspection: asyncio.Task[str] | None = None
        self._stack_pipe, stack_writer = os.pipe()
        os.set_blocking(self._stack_pipe, False)
        os.set_blocking(stack_writer, False)
        self.far_ends = [stack_writer]
        """The descriptors that are the child's, until they are handed over."""
        self.channel = Channel(loop, sock, FromChild, partial(on_message, self), partial(on_close, self))

    @property
    def label(self) -> str:
        return f"offload-{self.slot}" if self.in_pool else str(self.slot)

    @property
    def recent_lag(self) -> float:
        since = time.monotonic() - _LAG_MEMORY
        return max((lag for at, lag in self._lags if at > since), default=0.0)

    def note_lag(self, lag: float) -> None:
        self._lags.append((time.monotonic(), lag))

    def close_far_ends(self) -> None:
        while self.far_ends:
            os.close(self.far_ends.pop())

    def send_signal(self, number: int) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def close(self) -> None:
        self.pid = None
        self.close_far_ends()
        self.channel.close()
        os.close(self._stack_pipe)

    async def stacks(self) -> tuple[str, bool]:
        """Its stacks, and whether they came from Python, which also names the request."""
        if self._inspection is None or self._inspection.done():
            self._inspection = asyncio.create_task(self._inspect())
        text = await asyncio.shield(self._inspection)
        if text.endswith(STACK_END.decode()):
            return text.rpartition(STACK_BEGIN.decode())[2][:-1].rstrip(), True
        return text.rstrip(), False

    async def _inspect(self) -> str:
        if not self.greeted:  # The signal would end it.
            return ""
        self._read_stack_pipe()  # A late answer to an earlier signal.
        self.send_signal(STACK_SIGNAL)
        answer = b""
        for _ in range(_STACK_POLLS):
            await asyncio.sleep(_STACK_POLL)
            answer += self._read_stack_pipe()
            if answer.endswith(STACK_END):
                break
        return answer.decode(errors="replace")

    def _read_stack_pipe(self) -> bytes:
        with suppress(BlockingIOError):
            if self.pid:
                return os.read(self._stack_pipe, 65536)
        return b""


def has_exited(pid: int) -> bool:
    """For a process that is not our child. Its parent may never collect it, as in many a container."""
    try:
        os.kill(pid, 0)
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except (OSError, psutil.NoSuchProcess):
        return True
    except psutil.Error:
        return False


def describe_exit(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exit code {code}"
    with suppress(ValueError):
        return f"signal {signal.Signals(-code).name}"
    return f"signal {-code}"
