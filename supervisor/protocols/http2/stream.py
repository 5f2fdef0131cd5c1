"""One HTTP/2 stream: the wire side of an exchange, with its flow control in both directions."""

from typing import Protocol

from jh2.errors import ErrorCodes  # type: ignore[import-untyped]

from supervisor.protocols.connection import NEVER
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.http2.fields import Field, Malformed, response_block
from supervisor.protocols.http2.session import Session
from supervisor.protocols.refusal import PLAIN_TEXT, Refusal
from supervisor.protocols.response_headers import ResponseField
from supervisor.protocols.scheduler import Writer
from supervisor.protocols.site import Site
from supervisor.protocols.waiters import Waiters

# A client may send the protocol's first 64 KiB unasked. More is granted only while the app waits for it.
_OPEN_WINDOW = 1024 * 1024
_TURN = 64 * 1024


class StreamOwner(Writer, Protocol):
    """The part of a connection that its streams use."""

    site: Site
    session: Session
    waiting: dict[Stream, None]
    writable: bool

    def gather(self, data: bytes) -> None: ...
    def write_piece(self, data: bytes) -> None: ...
    def must_pace(self) -> bool: ...
    async def pace(self) -> None: ...
    def reset(self, number: int, code: int) -> None: ...
    def release(self, stream: Stream) -> None: ...


class Stream:
    def __init__(self, connection: StreamOwner, number: int, receiving: bool) -> None:
        self.id = number
        self.exchange: Exchange | None = None
        self.receiving = receiving
        self.sending = True
        self.owes_continue = self._complete = False
        self.unreceived: int | None = None
        """What the request's Content-Length still promises."""
        self._connection = connection
        self._body_deadline = self._send_deadline = NEVER
        self._head: list[Field] | None = None
        self._unsent: list[bytes | memoryview] = []
        self._trailers: list[ResponseField] | None = None
        self._waiters: Waiters | None = None

    # Receiving

    def feed(self, data: bytes, last: bool) -> None:
        """Take a piece of the body. Raises Malformed."""
        self.owes_continue = False
        self.receiving = not last
        if exchange := self.exchange:
            if self.unreceived is not None:
                self.unreceived -= len(data)
                if self.unreceived < 0 or (last and self.unreceived):
                    raise Malformed("the body differs from its Content-Length")
            if data or last:
                self._body_deadline = NEVER
                exchange.feed_body(data, last)
            elif exchange.is_waiting:
                self._grant()
        elif not last:
            self._drop_rest_of_body()
        elif not self.sending:
            self._connection.release(self)

    def want_body(self, exchange: Exchange) -> None:
        if self.receiving and exchange is self.exchange:
            if self.owes_continue and not exchange.head_sent:
                self.owes_continue = False
                self.inform(100, [])
            if self._body_deadline == NEVER:
                self._start_body_timeout()
            self._grant()

    def _grant(self) -> None:
        session = self._connection.session
        if (window := session.remote_flow_control_window(self.id)) <= _OPEN_WINDOW // 2:
            session.increment_flow_control_window(_OPEN_WINDOW - window, self.id)
            self._connection.gather(session.data_to_send())

    def _drop_rest_of_body(self) -> None:
        """A reset would be allowed, but a client that sends all before it reads takes that for a failure."""
        self._start_body_timeout()
        self._grant()

    def _start_body_timeout(self) -> None:
        site = self._connection.site
        self._body_deadline = site.ticks + site.body_ticks

    def restart_deadlines(self) -> None:
        if self._body_deadline != NEVER:
            self._start_body_timeout()
        if self._send_deadline != NEVER:
            self._start_send_timeout()

    def check_deadlines(self, now: int) -> None:
        connection = self._connection
        # While the whole connection is blocked, its send timeout applies and the stream's does not.
        if self._send_deadline <= now and connection.writable:
            connection.reset(self.id, ErrorCodes.CANCEL)
        elif self._body_deadline <= now and self.receiving:
            self._body_deadline = NEVER
            if not self.sending:
                connection.reset(self.id, ErrorCodes.NO_ERROR)
            elif (exchange := self.exchange) and exchange.is_waiting:
                if exchange.head_sent:
                    connection.reset(self.id, ErrorCodes.CANCEL)
                else:
                    self.refuse(Refusal(408, "the request body did not arrive in time"), exchange.method)

    def refuse(self, refusal: Refusal, method: bytes) -> None:
        self._lose_exchange()
        fields, _, _ = self._connection.site.response_rules.check([PLAIN_TEXT])
        self._head = response_block(refusal.status, fields, len(refusal.body))
        if method != b"HEAD":
            self._unsent.append(refusal.body)
        self._complete = True
        self._send()

    # Sending

    def inform(self, status: int, fields: list[ResponseField]) -> None:
        if self.sending:
            session = self._connection.session
            session.send_headers(self.id, response_block(status, fields))
            self._connection.write_piece(session.data_to_send())

    def write(self, exchange: Exchange, body: bytes, more: bool) -> None:
        if not exchange.head_sent:
            exchange.head_sent = True
            self._head = response_block(
                exchange.status, exchange.fields, exchange.stated_length(len(body), more)
            )
        if body:
            self._unsent.append(body)
        if not more:
            self._complete = True
            self._trailers = exchange.trailers
        self._send()

    def write_from_file(self, exchange: Exchange, descriptor: int, size: int) -> int:
        return 0

    def _send(self) -> None:
        connection = self._connection
        while connection.writable and self.take_turn() and self._unsent:
            pass
        if self.sending and (self._unsent or self._head or self._complete):
            connection.waiting[self] = None
            if self._send_deadline == NEVER:
                self._start_send_timeout()

    def _start_send_timeout(self) -> None:
        site = self._connection.site
        self._send_deadline = site.ticks + site.send_ticks

    def take_turn(self) -> bool:
        """Send what the windows allow, up to a fair amount. False if that is nothing."""
        connection = self._connection
        session, unsent = connection.session, self._unsent
        ends_bare = self._complete and not self._trailers
        ended = False
        if self._head:
            ended = ends_bare and not unsent
            session.send_headers(self.id, self._head, ended)
            self._head = None
        turn = min(_TURN, session.local_flow_control_window(self.id)) if unsent else 0
        while unsent and turn > 0:
            room = min(turn, session.max_outbound_frame_size)
            piece = unsent[0]
            if len(piece) > room:
                view = memoryview(piece)
                piece, unsent[0] = view[:room], view[room:]
            else:
                del unsent[0]
                ended = ends_bare and not unsent
            session.send_data(self.id, piece, ended)
            turn -= len(piece)
        if self._complete and not unsent and not ended:
            ended = True
            if trailers := response_block(None, self._trailers or []):
                session.send_headers(self.id, trailers, end_stream=True)
            else:
                session.end_stream(self.id)
        if not (output := session.data_to_send()):
            return False
        if self._send_deadline != NEVER:
            self._note_progress()
        if ended:
            connection.gather(output)
            self._end_response()
        else:
            connection.write_piece(output)
        return True

    def _note_progress(self) -> None:
        waiting = self._connection.waiting
        waiting.pop(self, None)
        if self._unsent:
            waiting[self] = None  # The stream goes to the back of the queue, so that others get a turn.
            self._start_send_timeout()
        else:
            self._send_deadline = NEVER
            if self._waiters:
                self._waiters.wake()

    def _end_response(self) -> None:
        connection = self._connection
        self.sending = False
        self.exchange = None
        if not self.receiving:
            connection.release(self)
        elif self.owes_continue:
            connection.reset(self.id, ErrorCodes.NO_ERROR)
        else:
            self._drop_rest_of_body()
        connection.site.scheduler.end_response(connection)

    def must_pace(self) -> bool:
        return bool(self._unsent) or self._connection.must_pace()

    async def pace(self) -> None:
        while self._unsent:
            if self._waiters is None:
                self._waiters = Waiters()
            await self._waiters.wait(self._connection.site.loop)
        await self._connection.pace()

    # Ending

    def cut_short(self) -> None:
        if self.sending and not self._complete:
            self._connection.reset(self.id, ErrorCodes.INTERNAL_ERROR)

    def lose(self) -> None:
        self.sending = self.receiving = False
        self._unsent.clear()
        self._lose_exchange()
        if self._waiters:
            self._waiters.wake()

    def _lose_exchange(self) -> None:
        if self.exchange:
            self.exchange.lose()
            self.exchange = None
