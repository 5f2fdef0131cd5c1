"""The kernel's limits on descriptors, open and in flight between processes, and how to stay clear of them."""

import errno
import os
import resource
import socket

from supervisor.system import kernel

EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS, errno.ENOBUFS, errno.ENOMEM, errno.ENOSPC)
"""The errors that mean "not now" instead of "never"."""

MOST_IN_A_MESSAGE = 253


def limit() -> int:
    """How many this process may have open. Linux holds all that its user has in flight to the same number."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**30 if soft == resource.RLIM_INFINITY else soft


def close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


def check_spare(count: int, sample: int) -> None:
    """Raise OSError unless `count` more could be opened. `sample` is any that is open."""
    copies: list[int] = []
    try:
        copies.extend(os.dup(sample) for _ in range(count))
    finally:
        close_all(copies)


def check_spare_in_flight(count: int) -> None:
    """Raise OSError unless `count` more could be sent. Nothing tells how many are in flight, but a trial."""
    sender, receiver = socket.socketpair()
    with sender, receiver, open(os.devnull, "rb") as sample:
        # The kernel checks before it adds a message, so it is the second one that tells.
        socket.send_fds(sender, [b"."], [sample.fileno()] * min(count, MOST_IN_A_MESSAGE))
        socket.send_fds(sender, [b"."], [sample.fileno()])


class Anchor:
    """Keeps the sockets that wait in `receiver` alive on macOS, until it is closed. Elsewhere it is empty.

    XNU's collector looks for references only inside sockets that are in flight themselves. So it takes any
    socket whose sender has closed it for garbage, and shuts its reading side. A receiver that is left in
    flight for good is one that the collector looks into.
    """

    def __init__(self, receiver: socket.SocketType) -> None:
        self._holder: socket.socket | None = None
        if kernel.IS_DARWIN:
            sender, self._holder = socket.socketpair()
            with sender:
                socket.send_fds(sender, [b"."], [receiver.fileno()])

    def close(self) -> None:
        if self._holder:
            self._holder.close()
