"""The writing half of an HTTP/1 connection: frames a response, and decides whether another may follow."""

import os
from typing import Any

from supervisor.protocols.connection import LARGEST_COPIED, Connection
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.http1 import framing
from supervisor.protocols.refusal import PLAIN_TEXT, Refusal
from supervisor.protocols.request_head import HeaderSummary
from supervisor.protocols.response_headers import ResponseField


class Responder(Connection):
    __slots__ = (
        "_chunked",
        "_close_delimited",
        "_exchange",
        "_keep_alive",
        "_last_output",
        "_owes_continue",
        "_summary",
        "_tls",
    )

    # Set by the reading half, HttpConnection.
    _exchange: Exchange | None
    _owes_continue: bool
    _summary: HeaderSummary
    _tls: dict[str, Any] | None

    def must_leave(self) -> bool:
        """Asked for each response of a worker that drains: whether it is to be the last."""
        raise NotImplementedError

    @property
    def expects_continue(self) -> bool:
        return self._summary.expects_continue

    def inform(self, status: int, fields: list[ResponseField]) -> None:
        if self._summary.version == "1.1":
            self.flush(framing.render_head(status, fields))

    def write_refusal(self, refusal: Refusal, head_only: bool) -> None:
        fields, _, _ = self.site.response_rules.check([PLAIN_TEXT])
        own_lines = framing.length_line(len(refusal.body)) + framing.CLOSE_LINE
        self.flush(
            framing.render_head(refusal.status, fields, own_lines) + (b"" if head_only else refusal.body)
        )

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
                after += framing.last_chunk(exchange.trailers)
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
        summary = self._summary
        # A client that was not told to continue may or may not send its body: there is no telling.
        keep_alive = summary.keep_alive and not (
            exchange.close
            or self._owes_continue
            or summary.websocket
            or (site.draining and self.must_leave())
        )
        length = exchange.length
        if length is None or exchange.bodiless:
            length = exchange.stated_length(first_size, more)
        elif exchange.trailers is not None and summary.version == "1.1":
            length = None  # Trailers need chunks.
        self._chunked = False
        if length is not None:
            own_lines = framing.length_line(length)
        elif exchange.bodiless:
            own_lines = b""
        elif summary.version == "1.1":
            self._chunked = True
            own_lines = framing.CHUNKED_LINE
        else:
            # Only the close ends this body, so any close but the right one must be a reset, even a crash.
            own_lines = b""
            keep_alive = False
            self._close_delimited = True
            self.reset_on_close(True)
        self._keep_alive = keep_alive
        if not keep_alive:
            own_lines += framing.CLOSE_LINE
        elif summary.version != "1.1":
            own_lines += framing.KEEP_ALIVE_LINE
        return framing.render_head(exchange.status, exchange.fields, own_lines)

    def _lose_exchange(self) -> None:
        if self._exchange:
            self._exchange.lose()
            self._exchange = None
