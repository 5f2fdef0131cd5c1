"""The writing half of an HTTP/1 connection: frames a response, and decides whether another may follow."""

import os
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from supervisor.protocols.connection import LARGEST_COPIED, Connection
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.http1.headers import Terms
from supervisor.protocols.refusal import Refusal

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
STATUS_LINES = {code: f"HTTP/1.1 {code} {_PHRASES.get(code, '')}\r\n".encode() for code in range(100, 600)}

_length_line = lru_cache(1024)(b"content-length: %d\r\n".__mod__)


class Responder(Connection):
    __slots__ = (
        "_chunked",
        "_close_delimited",
        "_exchange",
        "_keep_alive",
        "_last_output",
        "_owes_continue",
        "_terms",
        "_tls",
    )

    # Set by the reading half, HttpConnection.
    _exchange: Exchange | None
    _owes_continue: bool
    _terms: Terms
    _tls: dict[str, Any] | None

    def must_leave(self) -> bool:
        """Asked for each response of a worker that drains: whether it is to be the last."""
        raise NotImplementedError

    @property
    def expects_continue(self) -> bool:
        return self._terms.expects_continue

    def inform(self, status: int, lines: bytes) -> None:
        if self._terms.version == "1.1":
            self.flush(STATUS_LINES[status] + lines + b"\r\n")

    def write_refusal(self, refusal: Refusal, head_only: bool) -> None:
        lines, body = refusal.content(self.site)
        framing = _length_line(len(body)) + b"connection: close\r\n\r\n"
        self.flush(STATUS_LINES[refusal.status] + lines + framing + (b"" if head_only else body))

    def write_from_file(self, exchange: Exchange, descriptor: int, size: int) -> int:
        if self._tls:
            return 0
        if not exchange.head_sent:
            self.write(exchange, b"", True)
        self.flush()
        if self.transport.is_closing() or self._chunked or not self.writable:
            return 0
        try:
            return os.sendfile(self.socket.fileno(), descriptor, exchange.bytes_sent, size)
        except OSError:  # The plain write that follows waits for room, or meets the same error.
            return 0

    def write(self, exchange: Exchange, body: bytes, more: bool) -> None:
        if self.transport.is_closing():
            self._lose_exchange()
            return
        size = len(body)
        before = b"" if exchange.head_sent else self._render_head(exchange, size, more)
        after = b""
        if self._chunked:
            if body:
                before += b"%x\r\n" % size
                after = b"\r\n"
            if not more:
                after += b"0\r\n%b\r\n" % (exchange.trailer_lines or b"")
        if size > LARGEST_COPIED:
            self.flush()
            self.transport.writelines((before, body, after))
            output = b""
        else:
            output = before + body + after
        if more:
            self.write_piece(output)
        else:
            self._last_output = output
            self.site.scheduler.end_response(self)

    def _render_head(self, exchange: Exchange, first_size: int, more: bool) -> bytes:
        exchange.head_sent = True
        site = self.site
        terms = self._terms
        # A client that was not told to continue may or may not send its body: there is no telling.
        keep_alive = terms.keep_alive and not (
            exchange.close or self._owes_continue or terms.websocket or (site.draining and self.must_leave())
        )
        length = exchange.length
        if length is None or exchange.bodiless:
            length = exchange.stated_length(first_size, more)
        elif exchange.trailer_lines is not None and terms.version == "1.1":
            length = None  # Trailers need chunks.
        self._chunked = False
        if length is not None:
            framing = _length_line(length)
        elif exchange.bodiless:
            framing = b""
        elif terms.version == "1.1":
            self._chunked = True
            framing = b"transfer-encoding: chunked\r\n"
        else:
            # Only the close ends this body, so any close but the right one must be a reset, even a crash.
            framing = b""
            keep_alive = False
            self._close_delimited = True
            self.reset_on_close(True)
        self._keep_alive = keep_alive
        if keep_alive:
            last = b"\r\n" if terms.version == "1.1" else b"connection: keep-alive\r\n\r\n"
        else:
            last = b"connection: close\r\n\r\n"
        return b"".join((STATUS_LINES[exchange.status], exchange.header_lines, framing, last))

    def _lose_exchange(self) -> None:
        if self._exchange:
            self._exchange.lose()
            self._exchange = None
