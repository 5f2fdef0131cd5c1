"""Moves idle connections between workers.

The queue is a datagram socket pair that the master and all workers hold. A descriptor in it belongs to the
kernel, like a connection in a listener's queue: it outlives its sender, and no receiver can lose it by dying
or blocking before it is taken.
"""

import marshal
import os
import socket

from supervisor.protocols.asgi import Peer
from supervisor.protocols.connection import unsent_bytes
from supervisor.protocols.http1.connection import HttpConnection

_HEADROOM = 8
_LONGEST_NOTE = 1024
_WEIGHT_IN_QUEUE = 1024  # What Linux charges for a small datagram, rounded up.


class Handoff:
    def __init__(self, sender: socket.socket, receiver: socket.socket) -> None:
        self.sender = sender
        self.receiver = receiver

    def give(self, connection: HttpConnection) -> bool:
        """Pass on an idle connection. False if the queue is full, and the connection stays as it was."""
        # The addresses go along, since after a PROXY header they are not the socket's own.
        note = marshal.dumps((connection.client, connection.server, connection.used))
        try:
            socket.send_fds(self.sender, [note], [connection.socket.fileno()])
        except OSError:
            return False
        connection.abort()  # Stops reading at once, and closes only our descriptor.
        return True

    def waiting(self) -> int:
        return unsent_bytes(self.sender) // _WEIGHT_IN_QUEUE

    def take(self) -> tuple[socket.socket, Peer, Peer, bool]:
        """A connection, its two ends, and whether it has carried a request. Raises as `accept` does."""
        # The kernel drops a descriptor for which the receiver has no room, so make sure of room first,
        # with some to spare for the app's threads.
        spare: list[int] = []
        try:
            spare.extend(os.dup(self.receiver.fileno()) for _ in range(_HEADROOM))
        finally:
            for descriptor in spare:
                os.close(descriptor)
        note, descriptors, _, _ = socket.recv_fds(self.receiver, _LONGEST_NOTE, 1)
        if not descriptors:
            raise ConnectionAbortedError
        os.set_inheritable(descriptors[0], False)
        client, server, used = marshal.loads(note)
        return socket.socket(fileno=descriptors[0]), client, server, used
