"""The master's side of embedding: keeps the host informed, and ends with it."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from supervisor.assembly.startup import run_master
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.channel import Channel
from supervisor.ipc.framing import encode_frame
from supervisor.ipc.messages import Hello
from supervisor.master.announcer import Announcer
from supervisor.master.children import Children
from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.fleet import Fleet
from supervisor.master.lifecycle.records import Child, State
from supervisor.server import events as notices
from supervisor.server import messages as hosting
from supervisor.settings import StartupError

_MAX_BACKLOG = 1024 * 1024
_LAST_WRITE = 2.0
_FORK_TIMEOUT = 2.0


def serve_host(descriptor: int) -> None:
    with suppress(EOFError, ConnectionError):
        host = Embedding(descriptor)
        try:
            run_master(host.launch.arguments, host)
        except StartupError as error:
            host.end(str(error))
        else:
            host.end(None)


def _channel(descriptor: int, expected: object) -> BlockingChannel:
    os.set_inheritable(descriptor, False)
    return BlockingChannel(socket.socket(fileno=descriptor), expected)


class Embedding:
    def __init__(self, descriptor: int) -> None:
        self._link = _channel(descriptor, hosting.Launch)
        self.launch: hosting.Launch = self._link.receive()
        self._fork_server = (
            None if self.launch.fork_server is None else _channel(self.launch.fork_server, Hello)
        )
        self.fork_template = self._fork_template if self._fork_server else None
        self._channel: Channel | None = None
        self._pids: dict[int, int] = {}
        self._is_abandoned = False
        self._dropped = 0
        self.service_pid = self.launch.host if self.launch.speaks_for_host else None

    def attach(
        self,
        loop: asyncio.AbstractEventLoop,
        fleet: Fleet,
        children: Children,
        announcer: Announcer,
        report: Callable[[events.LifecycleEvent], None],
    ) -> None:
        self._fleet = fleet
        self._children = children
        self._announcer = announcer
        self._report = report
        self._channel = Channel(loop, self._link.socket, hosting.Halt, self._halt, self._abandon)
        self._channel.on_drained = self._own_up

    def bound(self, addresses: list[str], control: str | None) -> None:
        self._send(hosting.Bound(addresses, control))

    def observe(self, event: events.LifecycleEvent) -> None:
        """Before the lifecycle has seen it."""
        # A process that the host forked may hold the channel open. The death signal would not do: it
        # follows one thread of the host, and would leave no time to remove the socket files.
        if isinstance(event, events.Sampled) and os.getppid() != self.launch.host:
            self._abandon()
        for process in self._children.processes.values():
            if process.pid:
                self._pids[process.id] = process.pid
        worker = self._worker(getattr(event, "child", 0))
        match event:
            case events.ChildExited(child, cause, is_clean):
                pid = self._pids.pop(child, None)
                if worker and worker.slot:
                    expected = worker.state is State.DRAINING and is_clean
                    self._tell(
                        notices.WorkerExited(worker.slot.number, pid, worker.release.number, cause, expected)
                    )
            case events.Stalled(child, seconds, request, place) if worker and worker.slot:
                self._tell(
                    notices.WorkerStalled(worker.slot.number, self._pids[child], seconds, request, place)
                )

    def perform(self, action: actions.Action) -> None:
        current = self._fleet.current
        match action:
            case actions.Promote(child) if (worker := self._worker(child)) and worker.slot:
                self._tell(notices.WorkerReady(worker.slot.number, self._pids[child], worker.release.number))
            case actions.Started():
                self._send(hosting.Serving())
            case actions.ReloadEnded(True) if current and current.number > 1:
                self._announcer.after(partial(self._tell, notices.ReloadFinished(current.number)))
            case actions.ReloadEnded(False, text) if current or self._fleet.settings.reload:
                # Or it could overtake the news of the reload before it.
                self._announcer.after(partial(self._tell, notices.ReloadFailed(text)))

    def _worker(self, child: int) -> Child | None:
        found = self._fleet.children.get(child)
        return found if found and not found.in_pool else None

    def _fork_template(self, channel: int, environment: dict[str, str]) -> int:
        """Returns the pid. The wait is that of a fork, like the wait in a spawn."""
        assert self._fork_server
        request = hosting.ForkTemplate({os.fsencode(k): os.fsencode(v) for k, v in environment.items()})
        try:
            self._fork_server.socket.settimeout(_FORK_TIMEOUT)
            socket.send_fds(self._fork_server.socket, [encode_frame([request])], [channel])
            hello: Hello = self._fork_server.receive()
        except (OSError, EOFError):
            self._fork_server.socket.close()  # A late answer would be taken for the next one.
            raise OSError("the process that holds the app object is gone: restart the program") from None
        return hello.pid

    def end(self, failure: str | None) -> None:
        self._send(hosting.Finished(failure))
        if self._channel:
            self._channel.finish(_LAST_WRITE)

    def _halt(self, order: hosting.Halt) -> None:
        self._report(events.StopAsked(order.at_once))

    def _abandon(self) -> None:
        if not self._is_abandoned:
            self._is_abandoned = True
            self._report(events.StopAsked(at_once=True))

    def _tell(self, event: notices.AnyEvent) -> None:
        if self._channel and self._channel.backlog > _MAX_BACKLOG:
            self._dropped += 1
        else:
            self._own_up()
            self._send(hosting.Happened(event))

    def _own_up(self) -> None:
        if dropped := self._dropped:
            self._dropped = 0
            self._send(hosting.Happened(notices.EventsDropped(dropped)))

    def _send(self, message: hosting.ToHost) -> None:
        if self._channel:
            self._channel.send_now(message)
        else:
            self._link.send(message)
