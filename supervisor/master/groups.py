"""The process groups of the master's descendants, and the guard that ends them if the master is killed.

Each template starts a session, and so a group. Its workers are in that group, and so is whatever the app
starts. A terminal cannot stop them there, and one signal reaches them all.
"""

import os
import signal
import time
from collections.abc import Container
from contextlib import suppress

from supervisor.system.log import logger
from supervisor.system.signals import CHILD_SIGNALS
from supervisor.system.spawning import spawn

# A shell does this in a fiftieth of an interpreter's memory. Each line lists all the groups, and the input
# ends when the master does, however that happens.
_GUARD = (
    "trap '' HUP INT QUIT TERM TSTP TTIN TTOU USR1 USR2; while read -r l; do g=$l; done; kill -s KILL -- $g"
)
_LAST_WAIT = 1.0
_POLL = 0.005


class Groups:
    def __init__(self) -> None:
        self.guard_pid: int | None = None
        self._groups: set[int] = set()
        self._pipe: int | None = None
        self._start_guard()

    def add(self, group: int) -> None:
        self._groups.add(group)
        self._tell_guard()

    def prune(self, living: Container[int | None]) -> None:
        """Forget the groups that have emptied, before their numbers can be given out again."""
        if ended := {group for group in self._groups if group not in living and not _signal(group, 0)}:
            self._groups -= ended
            self._tell_guard()

    def signal(self, number: int) -> None:
        for group in self._groups:
            _signal(group, number)

    def replace_guard(self) -> None:
        logger.warning("The process that guards against a killed master has ended: starting another")
        self._start_guard()
        self._tell_guard()

    def close(self) -> None:
        """End what the app has left running. For a master whose workers have all exited."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.signal(signal.SIGTERM)
        deadline = time.monotonic() + _LAST_WAIT
        while True:
            with suppress(ChildProcessError):  # A zombie still counts as a member.
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            self.prune(())
            if not self._groups or time.monotonic() > deadline:
                break
            time.sleep(_POLL)
        self.signal(signal.SIGKILL)
        if self.guard_pid:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self.guard_pid, signal.SIGKILL)
                os.waitpid(self.guard_pid, 0)
        self._close_pipe()

    def _start_guard(self) -> None:
        self._close_pipe()
        self.guard_pid = None
        try:
            reader, self._pipe = os.pipe()
            os.set_blocking(self._pipe, False)
            with open(reader, "rb") as lines, open(os.devnull, "wb") as nowhere:
                streams = {0: lines.fileno(), 1: nowhere.fileno(), 2: nowhere.fileno()}
                command = ["/bin/sh", "-c", _GUARD, "supervisor: guard"]
                # It has a group of its own, so that it outlives a KILL for the master's whole job.
                self.guard_pid = spawn(command, {}, streams, CHILD_SIGNALS, own_group=True)
        except OSError as error:
            self._close_pipe()
            if os.getpid() != 1:  # The kernel ends all other processes with that one.
                logger.warning(
                    "Cannot start /bin/sh (%s), so processes may be left if the master is killed",
                    error.strerror,
                )

    def _tell_guard(self) -> None:
        if self._pipe is not None:
            with suppress(OSError):  # It has died, and its successor will be told.
                os.write(self._pipe, b" ".join(b"-%d" % group for group in self._groups) + b"\n")

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


def _signal(group: int, number: int) -> bool:
    """Says whether the group has a member."""
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True
