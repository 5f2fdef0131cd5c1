"""Gives connections to other workers between two requests, and takes theirs."""

import marshal
import socket
import time
from typing import BinaryIO

from supervisor.ipc.handoff_queue import HandoffQueue, Stamp, entry_rules
from supervisor.ipc.scoreboard import Row
from supervisor.protocols.connection import unsent_bytes
from supervisor.protocols.http1.connection import HttpConnection, Snapshot
from supervisor.protocols.site import OpenConnection
from supervisor.settings import Settings
from supervisor.system import descriptors, shared_memory
from supervisor.system.log import logger

_WEIGHT_IN_QUEUE = 1024  # Linux counts about this many bytes for each small datagram in a queue.


class Handoff:
    def __init__(self, queue: HandoffQueue, row: Row, settings: Settings, release: int) -> None:
        self.queue = queue
        self.release = release
        self._row = row
        self._given = 0
        """How many this worker has put in since it last saw none of them waiting."""
        self._last_given_at = 0.0
        self._rules = entry_rules(settings)
        # A quarter of each worker's descriptors is left for new connections and for the app.
        self._capacity = descriptors.limit() * 3 // 4

    @property
    def is_admitted(self) -> bool:
        """Whether the serving workers would have let this worker's connections in."""
        return self._row.board.entry_rules[0] == self._rules

    def ahead_of_ours(self) -> Stamp | None:
        """The first in line, unless all that this worker gave away has been taken."""
        first = self.queue.first_in_line() if self._given else None
        return first if first and first.sent_at <= self._last_given_at else None

    def has_taker(self) -> bool:
        board = self._row.board
        if not self.ahead_of_ours():
            self._given = 0
        wanted = (self.waiting() or self._given) + 1  # Not every kernel tells how many wait.
        for row, load in enumerate(board.loads[: board.extent]):
            if load < self._capacity and row != self._row.index:
                if (wanted := wanted - (self._capacity - load)) <= 0:
                    return self.is_admitted
        return False

    def give(self, connection: OpenConnection) -> bool:
        """False if nobody could take it or the queue is full, and the connection stays as it was."""
        assert isinstance(connection, HttpConnection)
        if not self.has_taker():
            return False
        *details, unread = connection.snapshot()
        note = marshal.dumps((self._rules, details))
        try:
            if unread:  # The input travels in a file, since it may be more than a datagram holds.
                with _in_memory(unread) as file:
                    self.queue.put(self.release, note, [connection.socket.fileno(), file.fileno()])
            else:
                self.queue.put(self.release, note, [connection.socket.fileno()])
        except OSError:
            return False
        self._given += 1
        self._last_given_at = time.monotonic()
        connection.abort()  # This stops reading at once, and closes only our descriptor.
        return True

    def waiting(self) -> int:
        return unsent_bytes(self.queue.sender) // _WEIGHT_IN_QUEUE

    def take(self) -> tuple[socket.socket, Snapshot]:
        """Raises as `accept` does."""
        note, (descriptor, *memory) = self.queue.take()
        unread = b""
        if memory:
            with open(memory[0], "rb") as file:
                unread = file.read()
        sock = socket.socket(fileno=descriptor)
        rules, details = marshal.loads(note)
        if rules != self._rules:
            # This happens only to a connection that was in the queue when the settings changed.
            sock.close()
            logger.warning("Closed a connection that was let in under other TLS or PROXY settings")
            raise ConnectionAbortedError
        return sock, Snapshot._make((*details, unread))


def _in_memory(data: bytes) -> BinaryIO:
    file = open(shared_memory.create("unread"), "r+b")  # noqa: SIM115 - The caller closes it.
    file.write(data)
    file.seek(0)
    return file
