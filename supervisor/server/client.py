"""Finds a running server and talks to its control socket."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import msgspec

from supervisor.assembly.status import Status
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.control import AskStatus, ControlReply, Outcome, Progress, StatusReport
from supervisor.ipc.control_path import SERVICES, discover, folders_in, why_unsafe
from supervisor.ipc.framing import Message

_ANSWER_TIMEOUT = 10.0


class ControlError(ConnectionError):
    """The server cannot be reached, or refuses."""


class Client:
    def __init__(self, control: str | None) -> None:
        self.path = control or _only_instance()
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(_ANSWER_TIMEOUT)
        try:
            owner = os.stat(self.path).st_uid
            if os.geteuid() not in (0, owner):
                raise OSError("it belongs to another user")
            if reason := why_unsafe(self.path, owner):
                raise OSError(f"{reason}, so the socket cannot be trusted")
            sock.connect(self.path)
        except OSError as error:
            sock.close()
            raise ControlError(f"no server answers at {self.path}: {error.strerror or error}") from None
        self.channel = BlockingChannel(sock, ControlReply)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.socket.close()

    def status(self) -> Status:
        report: StatusReport = self._ask(AskStatus(), print)
        try:
            return msgspec.convert(report.status, Status)
        except msgspec.ValidationError:
            raise ControlError(f"the server at {self.path} is of another version") from None

    def carry_out(self, request: Message, on_progress: Callable[[str], object]) -> str:
        """Wait for the outcome, for as long as the master's own timeouts let it take."""
        self.status()  # This has a timeout, so a stopped master is an error and not an endless wait.
        self.channel.socket.settimeout(None)
        outcome: Outcome = self._ask(request, on_progress)
        return outcome.text

    def wait_for_exit(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                self.channel.receive()

    def _ask(self, request: Message, on_progress: Callable[[str], object]) -> Any:
        try:
            self.channel.send(request)
            while isinstance(reply := self.channel.receive(), Progress):
                on_progress(reply.text)
        except TimeoutError:
            raise ControlError(f"the server at {self.path} did not answer in {_ANSWER_TIMEOUT:g} s") from None
        except EOFError, OSError:
            raise ControlError(f"the server at {self.path} went away, or is of another version") from None
        if isinstance(reply, Outcome) and not reply.ok:
            raise ControlError(reply.text)
        return reply


def _only_instance() -> str:
    running = {}
    for path in discover():
        with suppress(ControlError), Client(str(path)) as client:
            running[client.path] = client.status()
    if len(running) == 1:
        return next(iter(running))
    if not running and os.geteuid() != 0 and folders_in(SERVICES):
        raise ControlError("no server of yours is running; for the system's service, use sudo")
    if not running:
        raise ControlError(
            "no server of yours is running; if it was started with --control, give that here too"
        )
    choices = "".join(
        f"\n  --control {path}  ({status.app} on {', '.join(status.addresses)}, pid {status.pid})"
        for path, status in running.items()
    )
    raise ControlError(f"{len(running)} servers are running; choose one:{choices}")
