"""Carries out the lifecycle's actions on real processes, and reports back what they do."""

import asyncio
import itertools
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from supervisor.ipc import messages
from supervisor.ipc.channel import Channel
from supervisor.ipc.handoff_queue import HandoffQueue
from supervisor.ipc.scoreboard import Scoreboard
from supervisor.master.child import ChildProcess, describe_exit, has_exited
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.records import TEMPLATE, WORKER, Role
from supervisor.master.resources import Resources
from supervisor.system import descriptors
from supervisor.system.log import logger
from supervisor.system.terminal import printable

_LAST_READS = 256
_EXIT_POLL = 0.02


class Children:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        resources: Resources,
        halves: Sequence[MasterHalf],
        report: events.Report,
    ) -> None:
        self.processes: dict[int, ChildProcess] = {}
        self.by_row: dict[int, ChildProcess] = {}
        self._loop = loop
        self._listeners, self._releases, self._groups = (
            resources.listeners,
            resources.releases,
            resources.groups,
        )
        self._halves = halves
        self._report = report
        self._board_file = Scoreboard.create_file()
        self.board = Scoreboard(self._board_file)
        self._handoff = HandoffQueue(*socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._anchor = descriptors.Anchor(self._handoff.receiver)
        self._inspections: set[asyncio.Task[None]] = set()

    def perform(self, action: actions.Action, process: ChildProcess | None) -> None:
        match action:
            case actions.StartTemplate() | actions.ForkWorker():
                self._start(action)
            case actions.SkipReadyPath() if process:
                process.must_hurry = True
                if process.greeted:
                    process.channel.send(messages.Hurry())
            case actions.Promote() if process:
                process.is_promoted = True
                self._publish_entry_rules()
                process.channel.send_now(messages.Serve())
            case actions.Tell(_, message) if process:
                process.channel.send_now(message)
            case actions.Retire(_, deadline, stopping) if process:
                process.is_retiring = True
                self._publish_entry_rules()
                # Before its first heartbeat it is importing the app, and has nothing to shut down.
                if process.row is not None and self.board.heartbeat(process.row):
                    process.channel.send(messages.Drain(deadline, stopping))
                else:
                    self._kill(process)
            case actions.Inspect() if process:
                self._inspections.add(task := self._loop.create_task(self._inspect(process)))
                task.add_done_callback(self._inspections.discard)
            case actions.Kill() if process:
                self._kill(process)
            case actions.ForgetRelease(release):
                self._releases.forget(release)
            case actions.CloseListeners():
                self._listeners.close()

    def _publish_entry_rules(self) -> None:
        serving = [each for each in self.by_row.values() if each.is_promoted and not each.is_retiring]
        if rules := {each.entry_rules for each in serving if each.role is WORKER}:
            self.board.entry_rules[0] = rules.pop() if len(rules) == 1 else 0

    def tidy(self, longest_wait: float) -> None:
        """Called now and then. `longest_wait` is for a connection that no worker takes from another."""
        self._groups.prune({process.pid for process in self.processes.values() if process.slot is None})
        dropped = 0
        with suppress(OSError):
            while (
                first := self._handoff.first_in_line()
            ) and first.sent_at < time.monotonic() - longest_wait:
                descriptors.close_all(self._handoff.take()[1])
                dropped += 1
        if dropped:
            logger.warning("Closed %d connections that no worker took within %g s", dropped, longest_wait)

    # Starting

    def _start(self, action: actions.StartTemplate | actions.ForkWorker) -> None:
        try:
            if isinstance(action, actions.StartTemplate):
                self._start_template(action)
            else:
                self._fork_worker(action)
        except Exception as error:  # Uncaught, any error would leave the lifecycle waiting for this child.
            cause = f"the process could not be started: {error or type(error).__name__}"
            if (process := self.processes.get(action.child)) is None:
                self._report(events.ChildExited(action.child, cause))
            elif process.pid:
                self._report(events.ChildFailed(process.id, cause))
                process.kill()
            else:
                self._remove(process, cause)

    def _add(
        self, child: int, role: Role, slot: int | None, release: int, sock: socket.socket
    ) -> ChildProcess:
        connect = partial(Channel, self._loop, sock, lambda: self._on_close(process))
        process: ChildProcess = ChildProcess(child, role, slot, self._releases.pin(release).load, connect)
        self.processes[child] = process
        process.channel.listen(messages.FromChild, partial(self._on_message, process))
        for half in self._halves:
            half.on_child(process)
        return process

    def _start_template(self, action: actions.StartTemplate) -> None:
        pid, sock = self._releases.start_template(action.release)
        self._groups.add(pid)
        process = self._add(action.child, TEMPLATE, None, action.release, sock)
        process.pid = pid
        process.channel.send_descriptors(self._releases.pin(action.release).load, process.far_ends)
        process.close_far_ends()

    def _fork_worker(self, action: actions.ForkWorker) -> None:
        ours, theirs = socket.socketpair()
        process = self._add(action.child, action.role, action.slot, action.release, ours)
        process.far_ends["channel"] = theirs.detach()
        process.expects_lifespan = action.expects_lifespan
        process.row = next(row for row in itertools.count() if row not in self.by_row)
        self.board.clear(process.row)
        self.by_row[process.row] = process
        self.board.extent = max(self.by_row) + 1
        if template := self.processes.get(action.template):
            template.channel.send_descriptors(messages.Fork(), process.far_ends)
        process.close_far_ends()

    def _greet(self, process: ChildProcess, hello: messages.Hello) -> None:
        process.pid = hello.pid
        process.greeted = True
        if hello.protocol != messages.PROTOCOL:
            reason = "it has another version of asgi-supervisor than the master: restart the server instead"
            self._report(events.ChildFailed(process.id, reason))
            process.kill()
        elif process.slot is not None and process.row is not None:
            # The listeners wait for the greeting, so that no process holds one that the master cannot kill.
            try:
                assignment = messages.Assign(
                    process.role.name, process.slot, process.row, process.expects_lifespan
                )
                process.channel.send_descriptors(assignment, self._descriptors(process))
                if process.must_hurry:
                    process.channel.send(messages.Hurry())
            except OSError as error:
                self._report(events.ChildFailed(process.id, f"it could not be given the sockets: {error}"))
                process.kill()

    def _descriptors(self, process: ChildProcess) -> dict[str, int]:
        named = {"scoreboard": self._board_file}
        if process.role is WORKER:
            named["handoff sender"] = self._handoff.sender.fileno()
            named["handoff receiver"] = self._handoff.receiver.fileno()
            named |= {f"listener {each.fileno()}": each.fileno() for each in self._listeners.sockets}
        for half in self._halves:
            named |= half.descriptors(process)
        return named

    # Listening

    def _on_message(self, process: ChildProcess, message: object) -> None:
        match message:
            case messages.Wake(row) if (other := self.by_row.get(row)) and other.role is WORKER:
                # For a worker that is not reading, these would only pile up.
                if other.is_promoted and not other.channel.backlog:
                    other.channel.send_now(message)
            case messages.Hello():
                self._greet(process, message)
            case messages.Ready(changed_code, has_lifespan):
                self._report(events.ChildReady(process.id, changed_code, has_lifespan))
            case messages.Failed(reason):
                self._report(events.ChildFailed(process.id, reason))
            case messages.Leave():
                self._report(events.LeaveAsked(process.id))

    async def _inspect(self, process: ChildProcess) -> None:
        self._report(events.Inspected(process.id, await self.stacks(process)))

    async def stacks(self, process: ChildProcess) -> str:
        text, is_complete = await process.stacks()
        if not is_complete:
            request = self.board.last_request(process.row) if process.row is not None else ""
            place = (
                "Event loop, inside C code" if text else "No answer: the process is stopped or just starting"
            )
            text = f"{place}{f'; the last request to begin was {request}' if request else ''}\n{text}"
        return printable(text.rstrip())

    # Ending

    def reap(self) -> None:
        """Collect every process that has exited, including orphans that the app left."""
        with suppress(ChildProcessError):
            while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                self._note_status(*changed)

    def _note_status(self, pid: int, status: int) -> None:
        for process in [each for each in self.processes.values() if each.pid is None]:
            process.channel.read()  # The greeting that tells its pid may still be unread.
        known = next((each for each in self.processes.values() if each.pid == pid), None)
        if not os.WIFSTOPPED(status):
            if known:
                self._remove(known, describe_exit(status), is_clean=status == 0)
            elif pid == self._groups.guard_pid:
                self._groups.replace_guard()
        # A stopped worker is found by its missing heartbeat. The others have none, and would never answer.
        elif known is None:
            os.kill(pid, signal.SIGCONT)
        elif known.slot is None:
            name = signal.Signals(os.WSTOPSIG(status)).name
            self._report(events.ChildFailed(known.id, f"it was stopped by {name}"))
            known.kill()

    def _kill(self, process: ChildProcess) -> None:
        if process.pid:
            process.kill()
        else:
            # It has not greeted yet, so it holds nothing, and it exits when its channel closes.
            self._remove(process, "it was dismissed", is_clean=True)

    def _on_close(self, process: ChildProcess) -> None:
        if process.pid is None:
            self._remove(process, "the template could not fork it")
        else:
            self._poll_exit(process)

    def _poll_exit(self, process: ChildProcess) -> None:
        """Where the master may not adopt orphans, no signal tells of an exit, and its status is lost."""
        if not (pid := process.pid):
            return
        try:
            if (status := os.waitpid(pid, os.WNOHANG))[0]:
                self._note_status(*status)
        except ChildProcessError:
            if has_exited(pid):
                self._remove(process, "this system does not tell how", is_clean=True)
        if process.pid:
            self._loop.call_later(_EXIT_POLL, self._poll_exit, process)

    def _remove(self, process: ChildProcess, cause: str, is_clean: bool = False) -> None:
        if self.processes.pop(process.id, None) is None:
            return
        # What it sent before its exit is read first, since that holds its logs and why it failed.
        for _ in range(_LAST_READS if process.greeted or process.pid else 0):
            if not process.channel.read():
                break
        pid = process.pid
        process.close()
        for half in self._halves:
            half.on_gone(process.channel)
        if process.row is not None:
            del self.by_row[process.row]
            self.board.clear(process.row)
            self.board.extent = max(self.by_row, default=-1) + 1
            self._publish_entry_rules()
        self._report(events.ChildExited(process.id, cause, is_clean, pid))
