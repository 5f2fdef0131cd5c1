"""A release's queue of offloaded jobs.

It is a stream socket pair that the master, the workers and the pool all hold. A job is one byte that carries
a descriptor: the far end of a private socket to its caller. So only a process whose loop is free takes a job,
exactly one does, and the caller sees the socket close if that process dies.
"""

import fcntl
import functools
import os
import socket
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from supervisor.system.log import logger

_INT = struct.Struct("i")
_ROOM = 1024 * 1024  # net.core.wmem_max caps this, and by default leaves room for about 550 jobs.


class JobQueue:
    def __init__(self, sender: socket.socket, receiver: socket.socket) -> None:
        self.sender = sender
        self.receiver = receiver
        self._job_size = _job_size()

    @classmethod
    def create(cls) -> Self:
        sender, receiver = socket.socketpair()
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _ROOM)
        sender.setblocking(False)
        receiver.setblocking(False)
        return cls(sender, receiver)

    @classmethod
    def received(cls, take_socket: Callable[[str], socket.socket]) -> Self:
        """In a child that was sent `descriptors`."""
        return cls(take_socket("job sender"), take_socket("job receiver"))

    @property
    def descriptors(self) -> dict[str, int]:
        return {"job sender": self.sender.fileno(), "job receiver": self.receiver.fileno()}

    @property
    def waiting(self) -> int:
        return _readable(self.receiver) // self._job_size

    def put(self, descriptor: int) -> bool:
        """False if the kernel has no room."""
        try:
            self.sender.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _INT.pack(descriptor))])
        except BlockingIOError:
            return False
        return True

    def take(self) -> int | None:
        try:
            _, rights, _, _ = self.receiver.recvmsg(1, socket.CMSG_LEN(_INT.size))
        except BlockingIOError:
            return None
        if not rights:  # Its caller sees the link close.
            logger.error("Dropped an offloaded job, because this process has no descriptor left for it")
            return None
        descriptor: int = _INT.unpack(rights[0][2])[0]
        os.set_inheritable(descriptor, False)
        return descriptor

    def fail_all(self) -> None:
        """Close every waiting job, which its caller sees as a crash."""
        with suppress(OSError):
            for _ in range(self.waiting):
                if (descriptor := self.take()) is not None:
                    os.close(descriptor)

    def close(self) -> None:
        self.sender.close()
        self.receiver.close()


def _readable(sock: socket.socket) -> int:
    count: int = _INT.unpack(fcntl.ioctl(sock.fileno(), termios.FIONREAD, bytes(4)))[0]
    return count


@functools.cache
def _job_size() -> int:
    """What one job adds to the readable bytes. macOS counts the control message too."""
    sender, receiver = socket.socketpair()
    with sender, receiver, open(os.devnull, "rb") as sample:
        socket.send_fds(sender, [b"."], [sample.fileno()])
        return _readable(receiver)
