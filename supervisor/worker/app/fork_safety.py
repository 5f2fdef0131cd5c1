"""Refuses a --preload import that leaves behind what a fork would corrupt."""

import os
import socket
import stat
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from supervisor.settings import StartupError


@contextmanager
def checked() -> Iterator[None]:
    inherited = {_identity(descriptor) for descriptor in descriptors()}
    yield
    hazards = [f"the thread {name!r}" for name in _threads_lost_in_a_fork()]
    for descriptor in descriptors():
        with suppress(OSError):
            if _identity(descriptor) not in inherited and (hazard := connection(descriptor)):
                hazards.append(hazard)
    if hazards:
        raise StartupError(
            f"--preload is unsafe for this app: importing it left {' and '.join(hazards)}, which a fork "
            "would corrupt; move that into lifespan start-up, or leave out --preload"
        )


def _other_threads() -> list[str]:
    return [each.name for each in threading.enumerate() if each is not threading.main_thread()]


def _threads_lost_in_a_fork() -> list[str]:
    """Some libraries, such as OpenTelemetry, start their threads anew in a child. A trial shows which."""
    if not (threads := _other_threads()):
        return []
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, "\0".join(_other_threads()).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, encoding="utf-8") as pipe:
        restarted = pipe.read().split("\0")
    os.waitpid(child, 0)
    return list(Counter(threads) - Counter(restarted))


def descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/dev/fd")]


def _identity(descriptor: int) -> tuple[int, int] | None:
    with suppress(OSError):  # The listing's own descriptor is closed by now.
        status = os.fstat(descriptor)
        return status.st_dev, status.st_ino
    return None


def connection(descriptor: int) -> str | None:
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode) and os.pread(descriptor, 16, 0) == b"SQLite format 3\0":
        return f"an open connection to the SQLite database {os.path.realpath(f'/dev/fd/{descriptor}')}"
    if stat.S_ISSOCK(mode):
        with socket.socket(fileno=os.dup(descriptor)) as sock:
            # Datagrams (statsd, syslog) and unnamed pairs can be shared.
            if sock.type == socket.SOCK_STREAM and (peer := sock.getpeername()):
                return f"an open connection to {f'{peer[0]}:{peer[1]}' if isinstance(peer, tuple) else peer}"
    return None
