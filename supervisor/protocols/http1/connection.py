"""One HTTP/1 connection: reads requests one at a time, each once the last response has left."""

import asyncio
import os
import socket
from typing import NamedTuple

import httptools

from supervisor.protocols.asgi import Peer
from supervisor.protocols.connection import LARGEST_COPIED, NEVER, Connection
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.http1 import framing
from supervisor.protocols.http1.body import ChunkedBody, SizedBody
from supervisor.protocols.http1.head import HeadParser, check_start, new_validator
from supervisor.protocols.http1.states import BODY, CLOSING, DISCARDING, HEAD, IDLE, RESPONDING, UPGRADED
from supervisor.protocols.refusal import PLAIN_TEXT, Refusal
from supervisor.protocols.request_head import CHUNKED
from supervisor.protocols.response_headers import ResponseField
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


class HttpConnection(Connection):
    __slots__ = (
        "_answers_left",
        "_backlog",
        "_body",
        "_chunked",
        "_close_delimited",
        "_exchange",
        "_input_ended",
        "_keep_alive",
        "_last_output",
        "_owes_continue",
        "_parser",
        "_partial_head",
        "_reading_paused",
        "_scanned",
        "_state",
        "_summary",
        "_used",
    )

    def __init__(
        self, site: Site, sock: socket.socket, parser: HeadParser, client: Peer, server: Peer
    ) -> None:
        Connection.__init__(self, site, sock, client, server)
        self._state = IDLE
        self._parser = parser
        self._exchange: Exchange | None = None
        self._body: SizedBody | ChunkedBody | None = None
        self._backlog = bytearray()
        """Input that must wait: the start of a head, or requests pipelined behind the current one."""
        self._partial_head: httptools.HttpRequestParser | None = None
        self._scanned = 0
        self._answers_left = NEVER
        """Once the connection has to leave, this is how many more pipelined requests are answered."""
        self._used = self._input_ended = self._reading_paused = False
        self._owes_continue = self._close_delimited = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        Connection.connection_made(self, transport)
        site = self.site
        deadline = site.ticks + (site.keep_alive_ticks if self._used else site.header_ticks)
        if deadline < self.deadline:
            self.deadline = deadline
        if self._state is HEAD:
            site.loop.call_soon(self._continue)

    # Moving to another worker

    @property
    def movable(self) -> bool:
        # A connection whose time is all but up stays, since each move would give it a little more.
        return not self.tls and self._is_idle() and self.deadline > self.site.ticks + 1

    def _is_idle(self) -> bool:
        return (
            self._state is IDLE and self.writable and not (self._input_ended or self.transport.is_closing())
        )

    def snapshot(self) -> Snapshot:
        ticks_left = self.deadline - self.site.ticks
        return Snapshot(
            self.client, self.server, self._used, self.is_slow_reader, ticks_left, bytes(self._backlog)
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Call this before the connection gets its transport."""
        self._used, self.is_slow_reader = snapshot.used, snapshot.is_slow_reader
        if snapshot.unread:
            self._backlog += snapshot.unread
            self._state = HEAD
        # A request that came during the move must be read before the time is up.
        self.deadline = self.site.ticks + max(snapshot.ticks_left, 2)

    def _move(self) -> bool:
        move = self.site.on_idle
        return bool(move and not self.tls and not self._input_ended and move(self))

    def _must_leave(self) -> bool:
        """Whether a worker that drains makes this response the connection's last."""
        if self.site.can_move and not self.tls:
            return False
        # The requests that are here already get their answers, but a client cannot stay by sending more.
        self._answers_left = min(self._answers_left - 1, self._backlog.count(_HEAD_END))
        return self._answers_left <= 0

    # Reading

    def data_received(self, data: bytes) -> None:
        try:
            if self._state is IDLE:
                # A head that arrives whole, with no empty line before it, need not pass through the backlog.
                end = data.find(_HEAD_END) + 4
                if end > 3 and end <= self._parser.rules.max_size and self.writable and data[0] > 32:
                    data = self._begin(data, b"") if end == len(data) else self._begin(data[:end], data[end:])
            elif self._state is CLOSING:
                self.note_dropped_input()
                return
            elif self._body:
                data = self._feed_body(self._body, data)
            if data:
                self._backlog += data
                if self._state is IDLE:
                    self._state = HEAD
                self._read_backlog()
        except Refusal as refusal:
            self._refuse(refusal, data)

    def eof_received(self) -> bool:
        # A client that has closed its sending side may still wait for its responses.
        self._input_ended = True
        if self._state is CLOSING or (self._state in (IDLE, DISCARDING) and self.writable):
            return False
        self._continue()
        return True

    def _begin(self, data: bytes, rest: bytes) -> bytes:
        """Start an exchange for the head in `data`, and return what follows its body in `rest`."""
        site, parser = self.site, self._parser
        method, target, _, summary = head = parser.parse(data)
        scope = parser.rules.build_scope(head, self.client, self.server, self.tls, site.state)
        self.deadline = NEVER
        self._used = True
        self._summary = summary
        if not (length := summary.body_length):
            self._state = RESPONDING
            kind = WebSocketExchange if summary.websocket else Exchange
            self._exchange = kind(site, self, scope, method, target, False)
            return rest
        self._exchange = Exchange(site, self, scope, method, target, True)
        if length == len(rest):  # A small body mostly comes with its head, and then needs no reader.
            self._state = RESPONDING
            self._exchange.feed_body(rest, True)
            return b""
        self._state = BODY
        self._owes_continue = summary.expects_continue
        self._body = ChunkedBody(parser.rules.max_size) if length == CHUNKED else SizedBody(length)
        return self._feed_body(self._body, rest) if rest else rest

    def _feed_body(self, body: SizedBody | ChunkedBody, data: bytes) -> bytes:
        content, rest = body.feed(data)
        self._owes_continue = False
        if body.complete:
            self._body = None
            self._state = RESPONDING if self._state is BODY else IDLE
        if exchange := self._exchange:
            if content or body.complete:
                self.deadline = NEVER
                exchange.feed_body(content, body.complete)
            if exchange.buffered > _READ_AHEAD and not body.complete:
                self._pause_reading()
        elif self._state is DISCARDING:
            self.note_dropped_input()
            self._discard_body()
        elif not rest:
            self._await_request()
        return rest

    def _read_backlog(self) -> None:
        backlog = self._backlog
        if self._state in (IDLE, HEAD) and self.writable:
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
            # The body is taken in pieces, so that each pipelined request does not copy all that follows it.
            while self._body and backlog:
                piece = bytes(backlog[:4096])
                del backlog[: len(piece) - len(self._feed_body(self._body, piece))]
            if self._state is BODY:
                self._resume_reading()
        if len(backlog) > _READ_AHEAD:
            self._pause_reading()
        elif self._state not in (BODY, DISCARDING):
            self._resume_reading()

    def _await_rest_of_head(self) -> None:
        backlog, rules = self._backlog, self._parser.rules
        if len(backlog) >= rules.max_size:
            raise rules.too_large(len(backlog.partition(b"\r\n")[0]) + 2)
        self._resume_reading()
        if not backlog:
            self._state = IDLE
            if self.deadline == NEVER:
                self._await_request()
            return
        if self._partial_head is None:
            self._partial_head = new_validator()
            self.deadline = self.site.ticks + self.site.header_ticks
        # The head is checked as it comes, so that a client that speaks something else is told at once.
        check_start(self._partial_head, backlog, self._scanned)
        self._scanned = len(backlog)

    def _continue(self) -> None:
        """Take up whatever had to wait for a response to leave."""
        if self._state in (CLOSING, UPGRADED):
            return
        try:
            self._read_backlog()
        except Refusal as refusal:
            self._refuse(refusal)
            return
        if self._input_ended:
            if self._exchange is None:
                if self.writable:
                    self.close()
            elif _HEAD_END not in self._backlog.lstrip():  # A client that sent more requests has not left.
                self._exchange.hang_up()

    def _pause_reading(self) -> None:
        self._reading_paused = True
        self.transport.pause_reading()

    def _resume_reading(self) -> None:
        if self._reading_paused:
            self._reading_paused = False
            self.transport.resume_reading()

    def want_body(self, exchange: Exchange) -> None:
        if self._state is BODY and exchange is self._exchange and not self.transport.is_closing():
            if self._owes_continue and not exchange.head_sent:
                self._owes_continue = False
                self.inform(100, [])
            if self.deadline == NEVER:
                self.deadline = self.site.ticks + self.site.body_ticks
            self._resume_reading()

    # Writing

    def inform(self, status: int, fields: list[ResponseField]) -> None:
        if self._summary.version == "1.1":
            self.flush(framing.render_head(status, fields))

    def write(self, exchange: Exchange, body: bytes, more: bool) -> None:
        if self.transport.is_closing():
            self.stop_serving()
            return
        size = len(body)
        before = b"" if exchange.head_sent else self._start_response(exchange, size, more)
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

    def _start_response(self, exchange: Exchange, first_size: int, more: bool) -> bytes:
        """Choose the framing and whether another request may follow, and return the head."""
        exchange.head_sent = True
        summary = self._summary
        # A client that was not told to continue may or may not send its body, so nothing can follow it.
        keep_alive = summary.keep_alive and not (exchange.close or self._owes_continue or summary.websocket)
        if self.site.draining and keep_alive:
            keep_alive = not self._must_leave()
        length = exchange.length
        if length is None or exchange.bodiless:
            length = exchange.stated_length(first_size, more)
        elif exchange.trailers is not None and summary.version == "1.1":
            length = None  # Only a chunked body can carry trailers.
        self._chunked = False
        own_lines = b""
        if length is not None:
            own_lines = framing.length_line(length)
        elif not exchange.bodiless:
            if summary.version == "1.1":
                self._chunked = True
                own_lines = framing.CHUNKED_LINE
            else:
                # Only the close marks the end of this body, so a failure or a crash must show as a reset.
                keep_alive = False
                self._close_delimited = True
                self.reset_on_close(True)
        self._keep_alive = keep_alive
        if not keep_alive:
            own_lines += framing.CLOSE_LINE
        elif summary.version != "1.1":
            own_lines += framing.KEEP_ALIVE_LINE
        return framing.render_head(exchange.status, exchange.fields, own_lines)

    def write_from_file(self, exchange: Exchange, descriptor: int, size: int) -> int:
        if self.tls:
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

    def switch_protocols(self, fields: list[ResponseField], successor: Connection) -> None:
        if self._summary.expects_continue:
            self.inform(100, [])
        self.inform(101, fields)
        self._state = UPGRADED
        self._exchange = None
        self._resume_reading()
        self.hand_over(successor, bytes(self._backlog))

    # After a response

    def end_response(self) -> None:
        output, self._last_output = self._last_output, b""
        if (exchange := self._exchange) is None:
            return
        self._exchange = None
        if self._keep_alive:
            self.flush(output)
            self._state = DISCARDING if self._state is BODY else HEAD if self._backlog else IDLE
            if self._state is IDLE and self.writable and not (self._input_ended or self.site.on_idle):
                self.deadline = self.site.ticks + self.site.keep_alive_ticks
            elif self.writable or self._state is DISCARDING:
                self._await_request()
            return
        client_is_done = self._state is RESPONDING and not (self._summary.keep_alive or self._backlog)
        # A large response is long on its way, and one stray byte from the client would reset it.
        if (
            client_is_done
            and exchange.bytes_sent <= LARGEST_COPIED
            and not (self._close_delimited or self.tls)
        ):
            self.write_and_close(output)
        else:
            self.flush(output)
            self._end()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._state in (IDLE, HEAD, DISCARDING):
            self._await_request()
        elif self._state is CLOSING and self._close_delimited:
            self.reset_on_close(False)

    def _await_request(self) -> None:
        site = self.site
        if self._state is DISCARDING:
            self._discard_body()
        if self._state is HEAD or self._input_ended:
            site.loop.call_soon(self._continue)
        elif self._state is IDLE and self.writable:
            self.deadline = site.ticks + site.keep_alive_ticks
            if site.on_idle:
                self._move()

    def _discard_body(self) -> None:
        """Many clients read no response until they have sent all, even of a body that the app ignores."""
        self.deadline = self.site.ticks + self.site.body_ticks
        self._resume_reading()

    # Ending

    def on_deadline(self) -> None:
        if self.is_delivering():
            # A client that is still reading a response cannot be expected to send yet.
            self.deadline = self.site.ticks + self.site.keep_alive_ticks
        elif self._exchange:
            if self._exchange.is_waiting:
                self._refuse(Refusal(408, "the request body did not arrive in time"))
        elif self._state is DISCARDING:
            self.close_in_stages()
        elif self._state is HEAD or not self._used:
            self._refuse(Refusal(408, "the request did not arrive in time"))
        else:
            self.close()

    def stop(self, waited: float) -> None:
        if self._is_idle() and waited > (self.IDLE_GRACE if self._used else self.FIRST_REQUEST_GRACE):
            self.close()

    def _refuse(self, refusal: Refusal, data: bytes = b"") -> None:
        refusal.log(self.client)
        exchange = self._exchange
        if exchange and exchange.head_sent:
            self.cut_short()
            return
        if self._state is not DISCARDING:  # A request whose body is discarded has had its response.
            is_head = (exchange.method + b" " if exchange else self._backlog or data).startswith(b"HEAD ")
            fields, _, _ = self.site.response_rules.check([PLAIN_TEXT])
            own_lines = framing.length_line(len(refusal.body)) + framing.CLOSE_LINE
            head = framing.render_head(refusal.status, fields, own_lines)
            self.flush(head if is_head else head + refusal.body)
        self._backlog.clear()
        self._body = None
        self._end()

    def cut_short(self) -> None:
        if self._close_delimited:
            self.abort()
        elif self._state is not CLOSING:
            # The framing shows that the rest is missing. A reset could take earlier responses with it.
            self._end()

    def _end(self) -> None:
        if self._close_delimited and self.writable:
            self.reset_on_close(False)
        if self._input_ended:
            self.close()
        else:
            self.close_in_stages(is_patient=bool(self._body or self._backlog))

    def stop_serving(self) -> None:
        self.ending = True
        self._state = CLOSING
        if self._exchange:
            self._exchange.lose()
            self._exchange = None
