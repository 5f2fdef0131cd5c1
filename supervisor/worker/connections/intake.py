"""Takes connections from the listeners and the handoff queue, and puts them on the loop."""

import errno
import os
import socket
from collections.abc import Callable, Coroutine
from functools import cache, partial
from typing import Any, NamedTuple

from supervisor.ipc import descriptors
from supervisor.ipc.scoreboard import Seat
from supervisor.protocols.asgi import Peer
from supervisor.protocols.connection import Connection
from supervisor.protocols.host import Host
from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.opening import Offer, Opening
from supervisor.protocols.response_headers import renderer
from supervisor.settings import Settings
from supervisor.worker.connections.handoff import Handoff

_MOST_RESERVED = 64


@cache
def prepare(settings: Settings) -> tuple[Offer, HeadParser]:
    """Load, once per release, what its workers need for their connections. Raises StartupError."""
    renderer(settings.header)
    return Offer.load(settings), HeadParser(settings)


class Source(NamedTuple):
    socket: socket.socket
    take: Callable[[], None]
    """Takes one connection. Raises BlockingIOError if none waits."""
    waiting: Callable[[], int] | None = None
    """For connections that are known to stay: about how many there are to take."""


class _Accepted(socket.socket):
    """A socket without the Python layer's conversions, which cost more than accepting it."""

    __init__ = socket.SocketType.__init__
    family = socket.SocketType.family  # type: ignore[assignment]
    type = socket.SocketType.type  # type: ignore[assignment]
    detach = socket.SocketType.detach
    _io_refs = 0
    _closed = False


class Intake:
    def __init__(self, host: Host, seat: Seat, listeners: list[socket.socket], handoff: Handoff) -> None:
        self._host = host
        self._seat = seat
        self._handoff = handoff
        self._offer, self._parser = prepare(host.settings)
        has_opening = any(self._offer) or host.settings.proxy_protocol
        self._greet = partial(Opening, self._offer) if has_opening else HttpConnection
        # Clients must not get the last descriptors, or the app could open no file for any of them.
        self._reserved = min(descriptors.limit() // 8, _MOST_RESERVED)
        self._first_reserved = descriptors.limit() - self._reserved
        self.sources = [Source(each, self._acceptor(each)) for each in listeners]
        self.sources.append(Source(handoff.queue.receiver, self.take_moved, handoff.waiting))

    def has_room(self) -> bool:
        try:
            descriptors.check_spare(self._reserved, self._handoff.queue.sender.fileno())
        except OSError:
            return False
        return True

    def adopt_own(self, sock: socket.socket) -> None:
        """Serve plain HTTP to this process itself, as if it had passed whatever others must pass first."""
        tls = self._offer.tls.blank_description if self._offer.tls else None
        here = ("127.0.0.1", 0)
        self._attach(HttpConnection(self._host, sock, self._parser, here, here, tls), sock)

    def _attach(self, connection: Connection, sock: socket.socket) -> None:
        """Raises OSError, with the connection attached all the same, if there is room for no other."""
        descriptor = sock.fileno()
        # This coroutine does all its work before it first waits, and a task to run it would cost as much.
        attaching = self._host.loop.connect_accepted_socket(lambda: connection, sock)
        try:
            attached = attaching.send(None)
        except OSError:
            sock.close()
            raise
        self._seat.connection_opened()
        attached.add_done_callback(partial(_finish, attaching))
        if descriptor >= self._first_reserved:  # The kernel gives out the lowest number that is free.
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    def _acceptor(self, listener: socket.socket) -> Callable[[], None]:
        family = listener.family
        server = _local_address(listener)
        if server and server[0] in ("0.0.0.0", "::"):
            server = None  # Differs by connection.
        accept: Callable[[], tuple[int, Any]] = listener._accept  # type: ignore[attr-defined]
        wrap = partial(_Accepted, int(family), int(socket.SOCK_STREAM), 0)
        is_unix = family == socket.AF_UNIX
        greet, host, parser = self._greet, self._host, self._parser

        def take() -> None:
            descriptor, peer = accept()
            sock = wrap(descriptor)
            self._attach(greet(host, sock, parser, None if is_unix else peer[:2], server), sock)

        return take

    def take_moved(self) -> None:
        sock, snapshot = self._handoff.take()
        connection = HttpConnection(self._host, sock, self._parser, snapshot.client, snapshot.server)
        connection.restore(snapshot)
        self._attach(connection, sock)


def _finish(attaching: Coroutine[Any, Any, Any], _: object) -> None:
    try:
        attaching.send(None)
    except StopIteration:
        pass


def _local_address(sock: socket.socket) -> Peer:
    name = sock.getsockname()
    return name[:2] if isinstance(name, tuple) else (os.fsdecode(name), None)
