"""Takes connections from the listeners and the handoff queue, and puts them on the loop."""

import errno
import os
import socket
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from supervisor.ipc.scoreboard import Row
from supervisor.protocols.asgi import Peer
from supervisor.protocols.connection import Connection
from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.opening import EnabledProtocols, Opening
from supervisor.protocols.response_headers import ResponseRules
from supervisor.protocols.site import Site
from supervisor.settings import Settings
from supervisor.system import descriptors
from supervisor.worker.connections.handoff import Handoff
from supervisor.worker.connections.socket_internals import quick_accept
from supervisor.worker.connections.uvloop_internals import attach

_MOST_RESERVED = 64


@cache
def prepare(settings: Settings) -> tuple[EnabledProtocols, HeadParser]:
    """Load, once per release, what its workers need for their connections. Raises StartupError."""
    ResponseRules(settings.header)
    return EnabledProtocols.load(settings), HeadParser(settings)


class Source(NamedTuple):
    socket: socket.socket
    take: Callable[[], None]
    """Takes one connection. Raises BlockingIOError if none waits."""
    waiting: Callable[[], int] | None = None
    """Tells about how many wait. Only the handoff queue has this, since a worker takes its share at once."""


class Intake:
    def __init__(self, site: Site, row: Row, listeners: list[socket.socket], handoff: Handoff) -> None:
        self._site = site
        self._row = row
        self._handoff = handoff
        self._enabled, self._parser = prepare(site.settings)
        has_opening = any(self._enabled) or site.settings.proxy_protocol
        self._greet = partial(Opening, self._enabled) if has_opening else HttpConnection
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
        """Serve plain HTTP to this process itself, with no TLS handshake or PROXY header."""
        here = ("127.0.0.1", 0)
        connection = HttpConnection(self._site, sock, self._parser, here, here)
        connection.tls = self._enabled.tls.blank_description if self._enabled.tls else None
        self._attach(connection, sock)

    def _attach(self, connection: Connection, sock: socket.socket) -> None:
        """Raises OSError, with the connection attached all the same, if there is room for no other."""
        descriptor = sock.fileno()
        attach(self._site.loop, connection, sock)
        self._row.connection_opened()
        if descriptor >= self._first_reserved:  # The kernel gives out the lowest number that is free.
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    def _acceptor(self, listener: socket.socket) -> Callable[[], None]:
        server = _local_address(listener)
        if server and server[0] in ("0.0.0.0", "::"):
            server = None  # On a wildcard address, each connection has its own local address.
        accept = quick_accept(listener)
        is_unix = listener.family == socket.AF_UNIX
        greet, site, parser = self._greet, self._site, self._parser

        def take() -> None:
            sock, peer = accept()
            self._attach(greet(site, sock, parser, None if is_unix else peer[:2], server), sock)

        return take

    def take_moved(self) -> None:
        sock, snapshot = self._handoff.take()
        connection = HttpConnection(self._site, sock, self._parser, snapshot.client, snapshot.server)
        connection.restore(snapshot)
        self._attach(connection, sock)


def _local_address(sock: socket.socket) -> Peer:
    name = sock.getsockname()
    return name[:2] if isinstance(name, tuple) else (os.fsdecode(name), None)
