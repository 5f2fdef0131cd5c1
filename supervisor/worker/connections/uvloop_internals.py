"""Puts a socket on the loop without a task, which would cost 4% of a short connection.

That relies on uvloop's coroutine never asking for its task, so an unknown version gets one.
"""

import asyncio
import socket
from collections.abc import Coroutine
from functools import partial
from typing import Any

import uvloop

IS_AS_KNOWN = getattr(uvloop, "__version__", "").startswith("0.24.")


def attach(loop: asyncio.AbstractEventLoop, protocol: asyncio.Protocol, sock: socket.socket) -> None:
    """Closes the socket if it raises OSError."""
    if not IS_AS_KNOWN:
        loop.create_task(_attach_in_task(protocol, sock))
        return
    try:
        _advance(loop.connect_accepted_socket(lambda: protocol, sock))
    except OSError:
        sock.close()
        raise


async def _attach_in_task(protocol: asyncio.Protocol, sock: socket.socket) -> None:
    try:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, sock)
    except OSError as error:
        sock.close()
        protocol.connection_lost(error)  # The caller has counted the connection by now.


def _advance(attaching: Coroutine[Any, Any, Any], _: object = None) -> None:
    try:
        attaching.send(None).add_done_callback(partial(_advance, attaching))
    except StopIteration:
        pass
