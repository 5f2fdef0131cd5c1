"""Puts a socket on the loop without a task, which would cost 4% of a short connection.

That relies on uvloop's coroutine never asking for its task.
"""

import asyncio
import socket
from collections.abc import Coroutine
from functools import partial
from typing import Any


def attach(loop: asyncio.AbstractEventLoop, protocol: asyncio.Protocol, sock: socket.socket) -> None:
    """Closes the socket if it raises OSError."""
    try:
        _advance(loop.connect_accepted_socket(lambda: protocol, sock))
    except OSError:
        sock.close()
        raise


def _advance(attaching: Coroutine[Any, Any, Any], _: object = None) -> None:
    try:
        attaching.send(None).add_done_callback(partial(_advance, attaching))
    except StopIteration:
        pass
