"""One HTTP/2 connection: takes frames in, opens and closes streams, and shares the output among them."""

# mypy: disable-error-code="import-untyped"

import asyncio
import socket

from jh2.errors import ErrorCodes
from jh2.events import PingAckReceived, StreamReset
from jh2.hyperframe.frame import (
    DataFrame,
    Frame,
    GoAwayFrame,
    HeadersFrame,
    RstStreamFrame,
    SettingsFrame,
    WindowUpdateFrame,
)

from supervisor.protocols.connection import NEVER, Connection
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.http2.fields import Field, Malformed, check_field, read_head
from supervisor.protocols.http2.session import LARGEST_ID, Reader, Session, Violation, goaway
from supervisor.protocols.http2.stream import Stream
from supervisor.protocols.refusal import Refusal
from supervisor.protocols.request_head import RequestRules
from supervisor.protocols.site import Site, in_ticks
from supervisor.system.log import logger

# The streams' own windows bound what is held, so that one stalled upload cannot block the others.
_CONNECTION_WINDOW = 16 * 1024 * 1024
_MOST_UNREAD = 1024 * 1024
_SWEEP_TICKS = 2
_REMEMBERED_RESETS = 1024
# Frames that cause work without advancing a request are rate-limited, to stop floods of them.
_WASTE_BURST = 1000
_WASTE_PER_TICK = 25

_PROBE, _NOTICE = b"listens?", b"farewell"
_REST_TICKS = in_ticks(0.5)
_PATIENCE_TICKS = in_ticks(2)
_ANSWER_TICKS = in_ticks(1)


class Http2Connection(Connection):
    def __init__(self, site: Site, sock: socket.socket, rules: RequestRules) -> None:
        super().__init__(site, sock)
        self._streams: dict[int, Stream] = {}
        self.waiting: dict[Stream, None] = {}
        """The streams with output that must wait, in the order of their turns."""
        self._last_accepted = LARGEST_ID
        self._rests_since = self._refilled_at = site.ticks
        self._rules = rules
        self._max_streams = site.settings.http2_max_streams
        # Headers of up to twice the limit are decoded, so that they get a 431 and other streams go on.
        largest_block = 2 * rules.max_size
        self.session = Session(self._max_streams, rules.max_size, largest_block)
        self._reader = Reader(largest_block)
        self._has_settings = False
        self._head_deadline = site.ticks + site.header_ticks
        self._allowance = _WASTE_BURST
        self._were_reset: dict[int, None] = {}
        self._abandoned: list[Exchange] = []
        self._patient_until = self._answer_due = NEVER
        self._is_leaving = self._probed = self._announced = False

    @property
    def _last_stream(self) -> int:
        return int(self.session.highest_inbound_stream_id)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.deadline = self._head_deadline
        self._top_up_window()
        self.gather(self.session.data_to_send())

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.session.discard()

    def stop_serving(self) -> None:
        super().stop_serving()
        for stream in self._streams.values():
            stream.lose()
        self._streams.clear()
        self.waiting.clear()
        self._abandoned.clear()

    # Reading

    def data_received(self, data: bytes) -> None:
        if self.ending:
            self.note_dropped_input()
            return
        self.deadline = 0  # The next tick works out the real deadline.
        try:
            for frame in self._reader.frames(data):
                if not self._has_settings and type(frame) is not SettingsFrame:
                    raise Violation(ErrorCodes.PROTOCOL_ERROR, "the first frame is not SETTINGS")
                try:
                    if type(frame) is HeadersFrame:
                        self._on_headers(frame)
                    elif type(frame) is DataFrame:
                        self._on_data(frame)
                    else:
                        self._on_control(frame)
                except Malformed as error:
                    logger.debug("Reset a stream from %s: %s", self.client, error)
                    self._reject(frame.stream_id, ErrorCodes.PROTOCOL_ERROR)
                if self.ending:
                    return
        except Violation as violation:
            self._fail(violation)
            return
        if self._reader.is_within_headers:
            self._head_deadline = min(self._head_deadline, self.site.ticks + self.site.header_ticks)
        if self.waiting:
            self._share_output()

    def _pass_on(self, frame: Frame) -> None:
        """Let the session take a frame, and answer it if need be."""
        events = self.session.receive_frame(frame)
        self._reply(self.session.data_to_send())
        for event in events:
            if type(event) is StreamReset and (stream := self._streams.get(event.stream_id)):
                self._count_waste()
                self._drop(stream)
            elif type(event) is PingAckReceived and self._is_leaving and not self.ending:
                self._on_pong(event.ping_data)

    def _on_headers(self, frame: HeadersFrame) -> None:
        self._head_deadline = NEVER
        fields = self.session.take_fields(frame)
        number, ends = frame.stream_id, "END_STREAM" in frame.flags
        if number > self._last_stream:
            self.session.receive_frame(frame)
            if number > self._last_accepted or self._is_full():
                self._reject(number, ErrorCodes.REFUSED_STREAM)
            else:
                self._open(number, fields, not ends)
        elif (stream := self._streams.get(number)) and stream.receiving:
            if not ends:
                raise Malformed("trailers do not end the request")
            for field in fields:
                check_field(field)
            self.session.receive_frame(frame)
            stream.feed(b"", True)
        else:
            self._on_stray(frame)

    def _is_full(self) -> bool:
        # A reset frees a stream at once, but its handler may run on.
        if len(self._abandoned) >= self._max_streams:
            self._forget_finished()
        held = len(self._streams)
        return held >= self._max_streams or held + len(self._abandoned) >= 2 * self._max_streams

    def _forget_finished(self) -> None:
        self._abandoned = [exchange for exchange in self._abandoned if not exchange.done]

    def _open(self, number: int, fields: list[Field], has_body: bool) -> None:
        stream = self._streams[number] = Stream(self, number, has_body)
        try:
            method, target, _, summary = head = read_head(fields, self._rules)
            scope = self._rules.build_scope(head, self.client, self.server, self.tls, self.site.state)
        except Refusal as refusal:
            refusal.log(self.client)
            self._count_waste()
            stream.refuse(refusal, next(field[1] for field in fields if field[0] == b":method"))
            return
        if has_body:
            stream.owes_continue = summary.expects_continue
            stream.unreceived = summary.body_length
        elif summary.body_length:
            raise Malformed("the body differs from its Content-Length")
        stream.exchange = Exchange(self.site, stream, scope, method, target, has_body)

    def _on_data(self, frame: DataFrame) -> None:
        number, ends = frame.stream_id, "END_STREAM" in frame.flags
        if not frame.data and not ends:
            self._count_waste()
        if not (stream := self._streams.get(number)) or not stream.receiving:
            self._on_stray(frame)
        elif frame.flow_controlled_length > self.session.remote_flow_control_window(number):
            self._reject(number, ErrorCodes.FLOW_CONTROL_ERROR)
            self._on_stray(frame)
        else:
            self.session.receive_frame(frame)
            stream.feed(frame.data, ends)
        self._top_up_window()
        self._reply(self.session.data_to_send())

    def _top_up_window(self) -> None:
        if (window := self.session.inbound_flow_control_window) <= _CONNECTION_WINDOW // 2:
            self.session.increment_flow_control_window(_CONNECTION_WINDOW - window)

    def _on_stray(self, frame: HeadersFrame | DataFrame) -> None:
        """For a stream that takes no more. After a reset the client may have sent it before it knew, and
        the session would answer each such frame with another reset."""
        if frame.stream_id not in self._were_reset:
            self._count_waste()
            self._pass_on(frame)
        elif isinstance(frame, DataFrame) and frame.flow_controlled_length:
            self._reply(WindowUpdateFrame(0, frame.flow_controlled_length).serialize())

    def _on_control(self, frame: Frame) -> None:
        if type(frame) is SettingsFrame:
            self._count_waste()
            self.session.receive_settings(frame)
            self._reply(self.session.data_to_send())
            if not self._has_settings:
                self._has_settings = True
                self._head_deadline = NEVER
        elif type(frame) is RstStreamFrame and (
            frame.stream_id > self._last_stream or not frame.stream_id & 1
        ):
            raise Violation(ErrorCodes.PROTOCOL_ERROR, "a reset names a stream that was never opened")
        # After a GOAWAY the session would send nothing more, but the client still awaits its responses.
        elif type(frame) is not GoAwayFrame:
            self._pass_on(frame)

    def _count_waste(self) -> None:
        now = self.site.ticks
        self._allowance = min(self._allowance + (now - self._refilled_at) * _WASTE_PER_TICK, _WASTE_BURST) - 1
        self._refilled_at = now
        if self._allowance < 0:
            raise Violation(
                ErrorCodes.ENHANCE_YOUR_CALM, "too many resets, refused requests or frames without content"
            )

    # Writing

    def _reply(self, data: bytes) -> None:
        """Answers for a client that does not read must not pile up."""
        if data:
            self.gather(data)
            if not self.writable and self.transport.get_write_buffer_size() > _MOST_UNREAD:
                raise Violation(
                    ErrorCodes.ENHANCE_YOUR_CALM, "the client asks for answers and does not read them"
                )

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.waiting:
            self.site.loop.call_soon(self._share_output)

    def _share_output(self) -> None:
        progressed = True
        while progressed:
            progressed = False
            for stream in list(self.waiting):
                if not self.writable or self.transport.is_closing():
                    return
                progressed |= stream.sending and stream.take_turn()

    # Closing streams

    def _reject(self, number: int, code: int) -> None:
        """Reset a stream for something that the client did. Raises Violation if that happens too often."""
        self.reset(number, code)
        self._count_waste()

    def reset(self, number: int, code: int) -> None:
        self.session.reset_stream(number, code)
        self.gather(self.session.data_to_send())
        self._were_reset[number] = None
        if len(self._were_reset) > _REMEMBERED_RESETS:
            del self._were_reset[next(iter(self._were_reset))]
        if stream := self._streams.get(number):
            self._drop(stream)

    def _drop(self, stream: Stream) -> None:
        if stream.exchange:
            self._abandoned.append(stream.exchange)
        self.waiting.pop(stream, None)
        stream.lose()
        self.release(stream)

    def release(self, stream: Stream) -> None:
        del self._streams[stream.id]
        self._rests_since = self.site.ticks
        if self._is_leaving or self.site.draining:
            self.retire()
            if not self._streams or self.site.ticks >= self._patient_until:
                self._announce()
            self._close_if_done()

    # Closing the connection

    def on_deadline(self) -> None:
        site = self.site
        now = site.ticks
        if now >= self._head_deadline:
            self._fail(
                Violation(ErrorCodes.PROTOCOL_ERROR, "the preface or the headers did not arrive in time")
            )
            return
        # Frames of ours that wait behind a slow download cannot be answered yet, so no deadline may run.
        is_delivering = self.is_delivering()
        for stream in list(self._streams.values()):
            if is_delivering and self.is_slow_reader:
                stream.restart_deadlines()
            else:
                stream.check_deadlines(now)
        self._forget_finished()
        rest_ends = self._rests_since + site.keep_alive_ticks
        if not self._streams and now >= rest_ends and not self.ending:
            self._announce()
        if self._is_leaving and not self.ending:
            self._go_on_leaving(is_delivering)
        if not self.ending:
            is_active = self._streams or self._is_leaving
            self.deadline = now + _SWEEP_TICKS if is_active else min(rest_ends, self._head_deadline)

    def _fail(self, violation: Violation) -> None:
        logger.debug("Closed an HTTP/2 connection from %s: %s", self.client, violation.reason)
        if not self.ending:
            self.gather(goaway(min(self._last_stream, self._last_accepted), violation.code, violation.reason))
            self.close_in_stages()

    # Leaving without failing a request
    #
    # The first GOAWAY tells the client to open no more streams, but refuses none. Once the answer to a ping
    # shows that nothing is on its way any more, the second names the last stream (RFC 9113, 6.8).
    #
    # Some clients, such as httpx, read only while they wait for a response, and fail whatever is open when
    # they see a GOAWAY. So the first one goes with the end of the last open response where it can, and a
    # resting connection gets it early only if its client answers a ping while at rest.

    def retire(self) -> None:
        if not (self._is_leaving or self.ending):
            self._is_leaving = True
            self._patient_until = self.site.ticks + _PATIENCE_TICKS
            self.deadline = 0

    def stop(self, waited: float) -> None:
        self.is_patient = False
        self.retire()
        if not self._streams and waited > (
            self.IDLE_GRACE if self._last_stream else self.FIRST_REQUEST_GRACE
        ):
            self._announce()

    def _announce(self) -> None:
        self.retire()
        if not (self._announced or self.ending):
            self._announced = True
            self._answer_due = self.site.ticks + _ANSWER_TICKS
            # The ping comes first because clients such as httpx take any frame after a GOAWAY for an error.
            self.session.ping(_NOTICE)
            self.gather(self.session.data_to_send() + goaway(LARGEST_ID, ErrorCodes.NO_ERROR))

    def _on_pong(self, payload: bytes) -> None:
        if payload == _NOTICE and self._announced:
            self._name_last_stream()
        elif payload == _PROBE and not self._streams:
            self._announce()

    def _go_on_leaving(self, is_delivering: bool) -> None:
        now = self.site.ticks
        if is_delivering and self._answer_due != NEVER:
            self._answer_due = now + _ANSWER_TICKS
        elif now >= self._answer_due:
            self._name_last_stream()
        elif (
            not (self._probed or self._announced or self._streams) and now >= self._rests_since + _REST_TICKS
        ):
            self._probed = True
            self.session.ping(_PROBE)
            self.gather(self.session.data_to_send())

    def _name_last_stream(self) -> None:
        self._answer_due = NEVER
        if self._last_accepted == LARGEST_ID:
            self._last_accepted = self._last_stream
            self.gather(goaway(self._last_stream, ErrorCodes.NO_ERROR))
            self._close_if_done()

    def _close_if_done(self) -> None:
        if self._last_accepted != LARGEST_ID and not self._streams:
            # A client grants window as it reads, which may be long after its machine has taken the data.
            has_rested = self.site.ticks >= self._rests_since + self.site.keep_alive_ticks
            self.close_in_stages(is_patient=not (self.site.stopping or has_rested))
