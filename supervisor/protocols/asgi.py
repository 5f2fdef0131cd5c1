"""The types of the ASGI 3 interface, and the errors that an app can meet."""

from collections.abc import Awaitable, Callable
from typing import Any

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Header = tuple[bytes, bytes]
Peer = tuple[str, int | None] | None


class ClientDisconnected(ConnectionError):
    """Raised by `send()` when nobody is left to send to."""


class AppError(RuntimeError):
    """Raised by `send()` for a message that ASGI or HTTP does not allow."""


def is_disconnect(error: BaseException) -> bool:
    """Whether `error` only tells that the client left, in our words or a framework's."""
    if isinstance(error, BaseExceptionGroup):
        return all(is_disconnect(inner) for inner in error.exceptions)
    return isinstance(error, ClientDisconnected) or type(error).__name__ in (
        "ClientDisconnect",
        "WebSocketDisconnect",
    )


def as_bytes(data: object, what: str) -> bytes:
    """A copy of a buffer, since the app may change it while the socket still waits for room."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise AppError(f"{what} must be bytes, not {type(data).__name__}")
    return bytes(data)
