"""Opens the file that an app names in `http.response.pathsend`."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from supervisor.protocols.asgi import AppError


@contextmanager
def opened(path: str) -> Iterator[tuple[int, int]]:
    """The descriptor and the size."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Or opening a FIFO would block the loop.
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise AppError(f"http.response.pathsend needs a regular file, and {path!r} is none")
        yield descriptor, status.st_size
    finally:
        os.close(descriptor)
