"""One HTTP/1 connection: reads requests one at a time, each once the last response has left."""

import asyncio
import socket
from typing import Any, NamedTuple

import httptools

from supervisor.protocols.asgi import Peer
from supervisor.protocols.connection import LARGEST_COPIED, NEVER, Connection
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.http1.body import ChunkedBody, SizedBody
from supervisor.protocols.http1.head import HeadParser, check_start, new_validator
from supervisor.protocols.http1.responder import Responder
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.request_head import CHUNKED
from supervisor.protocols.site import Site
from supervisor.protocols.websocket.exchange import WebSocketExchange

_HEAD_END = b"\r\n\r\n"
_READ_AHEAD = 128 * 1024


class Snapshot(NamedTuple):
    """All that another process needs, besides the socket, to go on with a connection between two requests."""

    client: Peer
    """After a PROXY header, this and `server` are not the socket's own addresses."""
    server: Peer
    used: bool
    is_slow_reader: bool
    ticks_left: int
    unread: bytes
    """Pipelined requests that were read and not begun."""


class HttpConnection(Responder):
    __slots__ = (
        "_backlog",
        "_body",
        "_ended",
        "_owed",
        "_parser",
        "_partial_head",
        "_reading_paused",
        "_scanned",
        "client",
        "server",
        "used",
    )

    def __init__(
        self,
        site: Site,
        sock: socket.socket,
        parser: HeadParser,
        client: Peer,
        server: Peer,
        tls: dict[str, Any] | None = None,
    ) -> None:
        Connection.__init__(self, site, sock)
        self._parser = parser
        self.client = client
        self.server = server
        self._tls = tls
        self._exchange = None
        self._body: SizedBody | ChunkedBody | None = None
        self._backlog = bytearray()
        """Input that must wait: the start of a head, or requests pipelined behind the current one."""
        self._partial_head: httptools.HttpRequestParser | None = None
        self._scanned = 0
        self._owed = NEVER
        """Once the connection has to leave: how many more pipelined requests will be answered."""
        self.used = False
        self._ended = self._reading_paused = self._owes_continue = self._close_delimited = False

    @property
    def movable(self) -> bool:
        # One whose time is all but up would gain some with each move.
        return not self._tls and self._is_idle() and self.deadline > self.site.ticks + 1

    def snapshot(self) -> Snapshot:
        ticks_left = self.deadline - self.site.ticks
        return Snapshot(
            self.client, self.server, self.used, self.is_slow_reader, ticks_left, bytes(self._backlog)
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Call this before the connection gets its transport."""
        self.used, self.is_slow_reader = snapshot.used, snapshot.is_slow_reader
        self._backlog += snapshot.unread
        # A request that came during the move must be read before the time is up.
        self.deadline = self.site.ticks + max(snapshot.ticks_left, 2)

    def must_leave(self) -> bool:
        if self.site.can_move and not self._tls:
            return False
        # The requests that are here already get their answers, but a client cannot stay by sending more.
        self._owed = min(self._owed - 1, self._backlog.count(_HEAD_END))
        return self._owed <= 0

    def stop(self, waited: float) -> None:
        if self._is_idle() and waited > (self.IDLE_GRACE if self.used else self.FIRST_REQUEST_GRACE):
            self.close()

    def _is_idle(self) -> bool:
        busy = self._exchange or self._body or self._backlog or self.ending or self._ended
        return self.writable and not busy and not self.transport.is_closing()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        Connection.connection_made(self, transport)
        if self.server is None:
            self.server = transport.get_extra_info("sockname")[:2]
        site = self.site
        deadline = site.ticks + (site.keep_alive_ticks if self.used else site.header_ticks)
        if deadline < self.deadline:
            self.deadline = deadline
        if self._backlog:
            site.loop.call_soon(self._continue)

    def connection_lost(self, exc: Exception | None) -> None:
        Connection.connection_lost(self, exc)
        self._lose_exchange()

    # Reading

    def data_received(self, data: bytes) -> None:
        if self.ending:
            self.note_dropped_input()
            return
        try:
            if self._body:
                data = self._feed_body(self._body, data)
            elif self._exchange is None and self.writable and not self._backlog and data[0] > 32:
                # A head that arrives whole need not pass through the backlog.
                end = data.find(_HEAD_END, 0, self._parser.rules.max_size) + 4
                if end > 3:
                    data = self._begin(data, b"") if end == len(data) else self._begin(data[:end], data[end:])
            if data:
                self._backlog += data
                self._read_backlog()
        except Refusal as refusal:
            self._refuse(refusal, data)

    def eof_received(self) -> bool:
        # A client that has closed its sending side may still wait for its responses.
        self._ended = True
        if self.ending or (self.writable and not self._exchange and not self._backlog):
            return False
        self._continue()
        return True

    def _begin(self, head: bytes, rest: bytes) -> bytes:
        """Start an exchange, and return what follows its body in `rest`."""
        site = self.site
        method, target, _, summary = parsed = self._parser.parse(head)
        scope = self._parser.rules.build_scope(parsed, self.client, self.server, self._tls, site.state)
        self.deadline = NEVER
        self.used = True
        self._summary = summary
        if not summary.body_length:
            kind = WebSocketExchange if summary.websocket else Exchange
            self._exchange = kind(site, self, scope, method, target, False)
            return rest
        self._exchange = Exchange(site, self, scope, method, target, True)
        self._owes_continue = summary.expects_continue
        chunked = summary.body_length == CHUNKED
        self._body = ChunkedBody(self._parser.rules.max_size) if chunked else SizedBody(summary.body_length)
        return self._feed_body(self._body, rest) if rest else rest

    def _feed_body(self, body: SizedBody | ChunkedBody, data: bytes) -> bytes:
        content, rest = body.feed(data)
        self._owes_continue = False
        if body.complete:
            self._body = None
        if exchange := self._exchange:
            if content or body.complete:
                self.deadline = NEVER
                exchange.feed_body(content, body.complete)
            if exchange.buffered > _READ_AHEAD and not body.complete:
                self._pause_reading()
        elif not body.complete:
            self.note_dropped_input()
            self._drop_rest_of_body()
        elif not rest:
            self._await_request()
        return rest

    def _read_backlog(self) -> None:
        backlog = self._backlog
        if self._exchange is None and self.writable and not self._body:
            # Empty lines before a request are ignored (RFC 9112, 2.2).
            if backlog.startswith((b"\r", b"\n")):
                del backlog[: len(backlog) - len(backlog.lstrip(b"\r\n"))]
            if backlog and self.site.on_idle and not self._scanned and self._move():
                return
            end = backlog.find(_HEAD_END, max(self._scanned - 3, 0), self._parser.rules.max_size) + 4
            if end == 3:
                self._await_rest_of_head()
                return
            self._partial_head = None
            self._scanned = 0
            self._begin(bytes(backlog[:end]), b"")
            del backlog[:end]
            self._take_body_from_backlog()
        if len(backlog) > _READ_AHEAD:
            self._pause_reading()
        elif not self._body:
            self._resume_reading()

    def _take_body_from_backlog(self) -> None:
        # In pieces, so that each of many pipelined requests does not copy all that follows it.
        while self._body and self._backlog:
            piece = bytes(self._backlog[:4096])
            del self._backlog[: len(piece) - len(self._feed_body(self._body, piece))]
        if self._body:
            self._resume_reading()

    def _await_rest_of_head(self) -> None:
        backlog = self._backlog
        if len(backlog) >= self._parser.rules.max_size:
            raise self._parser.rules.too_large(len(backlog.partition(b"\r\n")[0]) + 2)
        self._resume_reading()
        if not backlog:
            if self.deadline == NEVER:
                self._await_request()
            return
        if self._partial_head is None:
            self._partial_head = new_validator()
            self.deadline = self.site.ticks + self.site.header_ticks
        # Checked as it comes, so that a client that speaks something else is told at once.
        check_start(self._partial_head, backlog, self._scanned)
        self._scanned = len(backlog)

    def _continue(self) -> None:
        """Take up whatever had to wait for a response to leave."""
        if self.ending:
            return
        try:
            self._read_backlog()
        except Refusal as refusal:
            self._refuse(refusal, b"")
            return
        if self._ended:
            if self._exchange is None:
                if self.writable:
                    self.close()
            elif _HEAD_END not in self._backlog.lstrip():  # Or more responses are clearly wanted.
                self._exchange.hang_up()

    def _pause_reading(self) -> None:
        self._reading_paused = True
        self.transport.pause_reading()

    def _resume_reading(self) -> None:
        if self._reading_paused:
            self._reading_paused = False
            self.transport.resume_reading()

    def want_body(self, exchange: Exchange) -> None:
        if self._body and exchange is self._exchange and not self.transport.is_closing():
            if self._owes_continue and not exchange.head_sent:
                self._owes_continue = False
                self.inform(100, [])
            if self.deadline == NEVER:
                self.deadline = self.site.ticks + self.site.body_ticks
            self._resume_reading()

    def on_deadline(self) -> None:
        if self.is_delivering():
            # A client that is still reading owes us nothing yet.
            self.deadline = self.site.ticks + self.site.keep_alive_ticks
        elif self._exchange:
            if self._exchange.is_waiting:
                self._refuse(Refusal(408, "the request body did not arrive in time"), b"")
        elif self._body:
            self.close_in_stages()
        elif self._backlog or not self.used:
            self._refuse(Refusal(408, "the request did not arrive in time"), b"")
        else:
            self.close()

    def _refuse(self, refusal: Refusal, data: bytes) -> None:
        refusal.log(self.client)
        exchange = self._exchange
        if exchange and exchange.head_sent:
            self.cut_short()
            return
        self._lose_exchange()
        if exchange or not self._body:  # Otherwise this request has had its response.
            head_only = (exchange.method + b" " if exchange else self._backlog or data).startswith(b"HEAD ")
            self.write_refusal(refusal, head_only)
        self._backlog.clear()
        self._body = None
        self._end()

    # After a response

    def end_response(self) -> None:
        output, self._last_output = self._last_output, b""
        if self.ending:
            return
        if not self._summary.keep_alive and not (
            self._body or self._backlog or self._close_delimited or self._tls
        ):
            # A large response is long on its way, and one stray byte from the client would reset it.
            if self._exchange and self._exchange.bytes_sent <= LARGEST_COPIED:
                self.write_and_close(output)
                self._exchange = None
                return
        self.flush(output)
        self._exchange = None
        if not self._keep_alive:
            self._end()
        elif self.writable or self._body:
            self._await_request()
        else:
            self.deadline = NEVER

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.ending:
            if self._close_delimited and not self._exchange:
                self.reset_on_close(False)
        elif self._exchange is None:
            self._await_request()

    def _await_request(self) -> None:
        site = self.site
        if self._body:
            self._drop_rest_of_body()
        if self._backlog or self._ended:
            site.loop.call_soon(self._continue)
        elif self.writable and not self._body:
            self.deadline = site.ticks + site.keep_alive_ticks
            if site.on_idle:
                self._move()

    def _drop_rest_of_body(self) -> None:
        """Many clients read no response until they have sent all, even of a body that the app ignores."""
        self.deadline = self.site.ticks + self.site.body_ticks
        self._resume_reading()

    def _move(self) -> bool:
        offer = self.site.on_idle
        return bool(offer and not self._tls and not self._ended and offer(self))

    def _end(self) -> None:
        if self._close_delimited and self.writable:
            self.reset_on_close(False)
        if self._ended:
            self.close()
        else:
            self.close_in_stages(is_patient=bool(self._body or self._backlog))

    def cut_short(self) -> None:
        if self._close_delimited:
            self.abort()
        elif not self.ending:
            # The framing shows that the rest is missing. A reset could take earlier responses with it.
            self._lose_exchange()
            self._end()

    def abort(self) -> None:
        self._lose_exchange()
        super().abort()

    def give_up(self) -> tuple[asyncio.Transport, bytes]:
        """Leave the transport, and any input read ahead, to the protocol that this one upgrades to."""
        self._exchange = None
        self._resume_reading()
        self.make_way()
        return self.transport, bytes(self._backlog)
