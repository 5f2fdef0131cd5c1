"""The master's hold on one process: its channel, its stack pipe and its pid."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

import psutil

from supervisor.ipc.channel import Channel
from supervisor.ipc.handoff_queue import entry_rules
from supervisor.ipc.messages import STACK_BEGIN, STACK_END, Load
from supervisor.master.lifecycle.records import Role
from supervisor.system.signals import STACK_SIGNAL

_STACK_POLL = 0.01
_STACK_POLLS = 30


class ChildProcess:
    def __init__(
        self, child: int, role: Role, slot: int | None, load: Load, connect: Callable[[], Channel]
    ) -> None:
        self.id = child
        self.role = role
        self.slot = slot
        self.release, self.settings = load.release, load.settings
        self.pid: int | None = None
        """A forked child's is known only once it has greeted."""
        self.row: int | None = None
        self.greeted = self.is_promoted = self.expects_lifespan = self.must_hurry = self.is_retiring = False
        self.entry_rules = entry_rules(load.settings)
        self._inspection: asyncio.Task[str] | None = None
        self._stack_pipe, stack_writer = os.pipe()
        os.set_blocking(self._stack_pipe, False)
        os.set_blocking(stack_writer, False)
        self.far_ends = {"stack pipe": stack_writer}
        """The descriptors that are the child's, until they are sent to it."""
        self.channel = connect()  # This comes last, so that nothing is left on the loop if the pipe fails.

    def close_far_ends(self) -> None:
        while self.far_ends:
            os.close(self.far_ends.popitem()[1])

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
        if not self.greeted:  # It has no handler yet, so the signal would end it.
            return ""
        self._read_stack_pipe()  # This drops any late answer to an earlier signal.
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
    except OSError, psutil.NoSuchProcess:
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
