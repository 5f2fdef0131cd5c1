"""What a response may send besides a head and a body: a file by its path, trailers and early hints."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from supervisor.protocols.asgi import AppError, Message
from supervisor.protocols.response_headers import ResponseRules, list_items

if TYPE_CHECKING:
    from supervisor.protocols.exchange import Exchange

_FILE_PIECE = 64 * 1024
_FILE_TURN = 1024 * 1024

# Hints and trailers get neither a date nor the defaults of --header.
_check_without_defaults = ResponseRules().check


async def send_extension(exchange: Exchange, message: Message) -> None:
    """Raises AppError for any other message, and for one that is out of turn."""
    kind = message["type"]
    is_open = exchange.status and not exchange.done
    if kind == "http.response.pathsend" and is_open and not exchange.bytes_sent:
        await _send_path(exchange, message["path"])
    elif kind == "http.response.trailers" and is_open and exchange.awaits_trailers:
        _send_trailers(exchange, message)
    elif kind == "http.response.early_hint" and not exchange.done:
        await _send_hints(exchange, message)
    else:
        phase = "complete" if exchange.done else "started" if exchange.status else "not started"
        raise AppError(f"unexpected ASGI message {kind!r}: the response is {phase}")


async def _send_hints(exchange: Exchange, message: Message) -> None:
    fields, _, _ = _check_without_defaults([(b"link", link) for link in message["links"]])
    if fields and not exchange.head_sent and exchange.lost_at is None:
        exchange.wire.inform(103, fields)
        if exchange.wire.must_pace():
            await exchange.wire.pace()


def _send_trailers(exchange: Exchange, message: Message) -> None:
    fields, _, _ = _check_without_defaults(message.get("headers") or ())
    # A client that has not said that it reads trailers may choke on them.
    accepted = (list_items(value) for name, value in exchange.scope.get("headers", ()) if name == b"te")
    if not exchange.bodiless and any(b"trailers" in items for items in accepted):
        exchange.trailers = (exchange.trailers or []) + fields
    if not message.get("more_trailers"):
        if exchange.lost_at is None:
            exchange.wire.write(exchange, b"", False)
        exchange.finish()


async def _send_path(exchange: Exchange, path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Or opening a FIFO would block the loop.
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise AppError(f"http.response.pathsend needs a regular file, and {path!r} is none")
        if exchange.length is None:
            exchange.length = status.st_size
        if exchange.bodiless:
            exchange.write_body(b"", False)
        elif status.st_size == exchange.length:
            await _send_file(exchange, path, descriptor, status.st_size)
        else:
            raise AppError(f"{path!r} has {status.st_size} bytes but the Content-Length is {exchange.length}")
    finally:
        os.close(descriptor)


async def _send_file(exchange: Exchange, path: str, descriptor: int, size: int) -> None:
    wire = exchange.wire
    while (left := size - exchange.bytes_sent) > _FILE_PIECE and exchange.lost_at is None:
        if sent := wire.write_from_file(exchange, descriptor, min(left, _FILE_TURN)):
            exchange.bytes_sent += sent
        elif piece := os.pread(descriptor, _FILE_PIECE, exchange.bytes_sent):
            # Also when the socket is full: what the transport then holds brings the backpressure.
            exchange.write_body(piece, True)
        else:
            raise AppError(f"{path!r} has shrunk while it was being sent")
        if exchange.bytes_sent < size:
            await wire.pace()
    if exchange.lost_at is not None:
        left = 0
    exchange.write_body(os.pread(descriptor, left, exchange.bytes_sent) if left else b"", False)
