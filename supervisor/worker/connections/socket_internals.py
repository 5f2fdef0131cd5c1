"""Accepts through private names of `socket`, since its public call costs 8% of a short connection."""

import socket
from collections.abc import Callable
from functools import partial
from typing import Any

_SLOTS = {*getattr(socket.socket, "__slots__", ())} - {"__weakref__"}
IS_AS_KNOWN = hasattr(socket.socket, "_accept") and {"_io_refs", "_closed"} == _SLOTS


class _Accepted(socket.socket):
    """A socket without the Python layer's conversions."""

    __init__ = socket.SocketType.__init__
    family = socket.SocketType.family  # type: ignore[assignment]
    type = socket.SocketType.type  # type: ignore[assignment]
    detach = socket.SocketType.detach
    _io_refs = 0
    _closed = False


def quick_accept(listener: Any) -> Callable[[], tuple[socket.socket, Any]]:
    """A function that does what `listener.accept` does."""
    wrap = partial(_Accepted, int(listener.family), int(socket.SOCK_STREAM), 0)

    def accept() -> tuple[socket.socket, Any]:
        descriptor, peer = listener._accept()
        return wrap(descriptor), peer

    return accept if IS_AS_KNOWN else listener.accept
