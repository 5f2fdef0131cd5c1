"""The queue through which connections move between workers.

It is a datagram socket pair that the master and all workers hold. A descriptor in it belongs to the kernel,
like a connection in a listener's queue: it outlives its sender, and no receiver can lose it by dying or
blocking before it is taken.
"""

import os
import socket
import struct
import time
import zlib
from typing import NamedTuple

from supervisor.settings import Settings
from supervisor.system import descriptors

_STAMP = struct.Struct("dQ")
_LONGEST_NOTE = 1024
_HEADROOM = 8


def entry_rules(settings: Settings) -> int:
    """A number, never zero, for what a connection has to pass before its first request is read."""
    trusted = settings.forwarded_allow_ips if settings.proxy_protocol else None
    return zlib.crc32(repr((bool(settings.ssl_certfile), trusted)).encode()) + 1


class Stamp(NamedTuple):
    sent_at: float
    release: int


class HandoffQueue:
    def __init__(self, sender: socket.socket, receiver: socket.socket) -> None:
        self.sender = sender
        self.receiver = receiver
        sender.setblocking(False)
        receiver.setblocking(False)

    def put(self, release: int, note: bytes, carried: list[int]) -> None:
        """Raises OSError if the kernel has no room."""
        socket.send_fds(self.sender, [_STAMP.pack(time.monotonic(), release), note], carried)

    def take(self) -> tuple[bytes, list[int]]:
        """Raises as `accept` does."""
        # The kernel drops a descriptor for which the receiver has no room, so make sure of room first,
        # with some to spare for other threads.
        descriptors.check_spare(_HEADROOM, self.receiver.fileno())
        data, carried, flags, _ = socket.recv_fds(self.receiver, _LONGEST_NOTE, 2)
        if flags & socket.MSG_CTRUNC:
            descriptors.close_all(carried)
            raise ConnectionAbortedError
        for descriptor in carried:
            os.set_inheritable(descriptor, False)
        return data[_STAMP.size :], carried

    def first_in_line(self) -> Stamp | None:
        try:
            return Stamp(*_STAMP.unpack(self.receiver.recv(_STAMP.size, socket.MSG_PEEK)))
        except BlockingIOError:
            return None
