"""Answers the commands on the control socket."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from supervisor.ipc import control
from supervisor.ipc.channel import Channel
from supervisor.ipc.framing import Message
from supervisor.master import capacity
from supervisor.master.announcer import Announcer
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.machine import Lifecycle
from supervisor.master.reports import Reports
from supervisor.settings import MAX_WORKERS
from supervisor.system.log import logger

_MAX_CLIENTS = 256
_MAX_BACKLOG = 64 * 1024 * 1024
_MAX_OPEN_REQUESTS = 64
_ACCEPT_PAUSE = 0.5


class _Caller:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.awaits: type[Message] | None = None
        self.tasks: set[asyncio.Task[None]] = set()


@dataclass
class ControlServer:
    _loop: asyncio.AbstractEventLoop
    _lifecycle: Lifecycle
    _announcer: Announcer
    _reports: Reports
    _halves: Sequence[MasterHalf]
    _report: events.Report
    _reload: Callable[[], str | None]
    """Begins a reload, or returns why it cannot."""
    _clients: set[_Caller] = field(default_factory=set)

    def listen(self, listener: socket.socket) -> None:
        self._loop.add_reader(listener.fileno(), self._accept, listener)

    def perform(self, action: actions.Action) -> None:
        match action:
            case actions.Say(text, level) if level < logging.ERROR:
                for client in self._clients:
                    if client.awaits:
                        client.channel.send(control.Progress(text))
            case actions.ReloadEnded(ok, text):
                self._conclude(control.Reload, ok, text)
            case actions.RefillFailed(reason):
                self._conclude(control.Scale, False, reason)
            case actions.Exit():
                self._conclude(control.Stop, True, "Stopped")

    def conclude_scaling(self) -> None:
        if self._lifecycle.stopping:
            self._conclude(control.Scale, False, "the server is stopping")
        elif self._lifecycle.at_strength:
            self._conclude(control.Scale, True, f"Workers serving: {self._lifecycle.fleet.wanted}")

    def _conclude(self, request: type[Message], ok: bool, text: str) -> None:
        for client in self._clients:
            if client.awaits is request:
                client.awaits = None
                answer = partial(client.channel.send_now, control.Outcome(ok, text))
                if ok:
                    self._announcer.after(answer)
                else:
                    answer()

    def _accept(self, listener: socket.socket) -> None:
        try:
            sock, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError:
            self._loop.remove_reader(listener.fileno())
            self._loop.call_later(_ACCEPT_PAUSE, self.listen, listener)
            return
        client: _Caller = _Caller(Channel(self._loop, sock, lambda: self._drop(client), is_ours=False))
        client.channel.listen(control.ControlRequest, partial(self._on_message, client))
        for half in self._halves:
            half.on_client(client.channel)
        self._clients.add(client)
        if len(self._clients) > (most := capacity.most_clients(_MAX_CLIENTS)):
            self._refuse(client, f"the control socket has more than {most} clients")

    def _refuse(self, client: _Caller, reason: str) -> None:
        client.channel.send_now(control.Outcome(False, reason))
        self._drop(client)

    def _drop(self, client: _Caller) -> None:
        if client in self._clients:
            self._clients.remove(client)
            client.channel.close()
            for half in self._halves:
                half.on_gone(client.channel)

    def _on_message(self, client: _Caller, message: Message) -> None:
        if client.channel.backlog > _MAX_BACKLOG or len(client.tasks) >= _MAX_OPEN_REQUESTS:
            self._refuse(client, "too many requests without reading the answers")
            return
        match message:
            case control.AskStatus():
                self._run(client, self._send_status(client))
            case control.AskStacks():
                self._run(client, self._send_stacks(client))
            case control.Scale(workers) if not 1 <= workers <= MAX_WORKERS:
                client.channel.send(control.Outcome(False, f"the count must be from 1 to {MAX_WORKERS}"))
            case control.Scale(workers) if problem := capacity.why_too_many(workers):
                client.channel.send(control.Outcome(False, problem))
            case control.Scale(workers):
                self._begin(client, message, events.ScaleAsked(workers))
            case control.Reload():
                client.awaits = control.Reload
                if refusal := self._reload():
                    client.awaits = None
                    client.channel.send(control.Outcome(False, refusal))
            case control.Stop():
                self._begin(client, message, events.StopAsked())

    def _begin(self, client: _Caller, request: Message, event: events.LifecycleEvent) -> None:
        client.awaits = type(request)
        self._report(event)

    def _run(self, client: _Caller, work: Coroutine[Any, Any, None]) -> None:
        client.tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(partial(self._on_done, client))

    def _on_done(self, client: _Caller, task: asyncio.Task[None]) -> None:
        client.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("Internal error while answering a command", exc_info=error)
            client.channel.send(control.Outcome(False, f"the server could not answer: {error!r}"))

    async def _send_status(self, client: _Caller) -> None:
        client.channel.send(control.StatusReport(await self._reports.status()))

    async def _send_stacks(self, client: _Caller) -> None:
        client.channel.send(control.Outcome(True, await self._reports.stacks()))
