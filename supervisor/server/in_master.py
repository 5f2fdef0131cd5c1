"""The master's side of embedding: keeps the host informed, and ends with it."""

import os
import socket
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from supervisor.assembly.startup import HostProgram, run_master
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.channel import Channel
from supervisor.ipc.messages import Hello
from supervisor.master.child import ChildProcess
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.records import WORKER, State
from supervisor.observe.stalls.in_master import Stalled
from supervisor.server import events as host_events
from supervisor.server import messages as hosting
from supervisor.settings import StartupError

if TYPE_CHECKING:
    from supervisor.master.main import Master

_MAX_BACKLOG = 1024 * 1024
_LAST_WRITE = 2.0
_FORK_TIMEOUT = 2.0


def serve_host(descriptor: int) -> None:
    with suppress(EOFError, ConnectionError):
        host = Embedding(descriptor)
        try:
            run_master(host.launch.arguments, host.program)
        except StartupError as error:
            host.end(str(error))
        else:
            host.end(None)


def _channel(descriptor: int, expected: object) -> BlockingChannel:
    os.set_inheritable(descriptor, False)
    return BlockingChannel(socket.socket(fileno=descriptor), expected)


class Embedding(MasterHalf):
    def __init__(self, descriptor: int) -> None:
        self._blocking = _channel(descriptor, hosting.Launch)
        self.launch: hosting.Launch = self._blocking.receive()
        self._fork_server = (
            None if self.launch.fork_server is None else _channel(self.launch.fork_server, Hello)
        )
        self._channel: Channel | None = None
        self._is_abandoned = False
        self._dropped = 0
        service_pid = self.launch.host if self.launch.speaks_for_host else None
        fork_template = self._fork_template if self._fork_server else None
        self.program = HostProgram(service_pid, self.launch.import_path, fork_template, self.attach)

    def attach(self, master: Master) -> MasterHalf:
        self._fleet = master.lifecycle.fleet
        self._announcer = master.announcer
        self._report = master.handle
        self._channel = Channel(master.loop, self._blocking.socket, self._abandon)
        self._channel.listen(hosting.Halt, lambda order: self._report(events.StopAsked(order.at_once)))
        self._channel.on_drained = self._tell_of_dropped
        control = master.control_file
        self._send(hosting.Bound(master.listeners.addresses, control.path if control else None))
        return self

    def observe(self, event: events.LifecycleEvent) -> None:
        # A process that the host forked may hold the channel open. The death signal would not do: it
        # follows one thread of the host, and would leave no time to remove the socket files.
        if isinstance(event, events.Sampled) and os.getppid() != self.launch.host:
            self._abandon()
        worker = self._fleet.children.get(getattr(event, "child", 0))
        match event:
            case events.ChildExited(_, cause, is_clean, pid) if (
                worker and worker.slot and worker.role is WORKER
            ):
                expected = worker.state is State.DRAINING and is_clean
                self._tell(
                    host_events.WorkerExited(worker.slot.number, pid, worker.release.number, cause, expected)
                )
            case Stalled(slot, pid, stall):
                self._tell(host_events.WorkerStalled(slot, pid, stall.seconds, stall.request, stall.place))

    def perform(self, action: actions.Action, child: ChildProcess | None) -> None:
        current = self._fleet.current
        match action:
            case actions.Promote() if child and child.role is WORKER and child.slot is not None:
                self._tell(host_events.WorkerReady(child.slot, child.pid or 0, child.release))
            case actions.Started():
                self._send(hosting.Serving())
            case actions.ReloadEnded(True) if current and current.number > 1:
                self._announcer.after(partial(self._tell, host_events.ReloadFinished(current.number)))
            case actions.ReloadEnded(False, text) if current or self._fleet.settings.reload:
                # This waits its turn too, or it could overtake the news of the reload before it.
                self._announcer.after(partial(self._tell, host_events.ReloadFailed(text)))

    def _fork_template(self, channel: int, environment: dict[str, str]) -> int:
        """Returns the pid. The wait is that of a fork, like the wait in a spawn."""
        assert self._fork_server
        request = hosting.ForkTemplate({os.fsencode(k): os.fsencode(v) for k, v in environment.items()})
        try:
            self._fork_server.socket.settimeout(_FORK_TIMEOUT)
            self._fork_server.send_descriptors(request, {"channel": channel})
            hello: Hello = self._fork_server.receive()
        except OSError, EOFError:
            self._fork_server.socket.close()  # A late answer would be taken for the next one.
            raise OSError("the process that holds the app object is gone: restart the program") from None
        return hello.pid

    def end(self, failure: str | None) -> None:
        self._send(hosting.Finished(failure))
        if self._channel:
            self._channel.finish(_LAST_WRITE)

    def _abandon(self) -> None:
        if not self._is_abandoned:
            self._is_abandoned = True
            self._report(events.StopAsked(at_once=True))

    def _tell(self, event: host_events.AnyEvent) -> None:
        if self._channel and self._channel.backlog > _MAX_BACKLOG:
            self._dropped += 1
        else:
            self._tell_of_dropped()
            self._send(hosting.Happened(event))

    def _tell_of_dropped(self) -> None:
        if dropped := self._dropped:
            self._dropped = 0
            self._send(hosting.Happened(host_events.EventsDropped(dropped)))

    def _send(self, message: hosting.ToHost) -> None:
        if self._channel:
            self._channel.send_now(message)
        else:
            self._blocking.send(message)
