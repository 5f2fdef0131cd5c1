"""An open WebSocket: frames in, whole messages out, with pings, backpressure and the closing handshake."""

import codecs
import socket
from collections import deque
from collections.abc import Callable

from websockets.exceptions import PayloadTooBig, ProtocolError
from websockets.frames import Frame, Opcode
from websockets.protocol import State

from supervisor.protocols.asgi import AppError, ClientDisconnected, Message, as_bytes
from supervisor.protocols.connection import LARGEST_COPIED, LINGER_TICKS, NEVER, Connection
from supervisor.protocols.site import Site, in_ticks
from supervisor.protocols.waiters import Waiters
from supervisor.protocols.websocket.protocol import WebSocketProtocol

_TEXT, _BINARY, _CONTINUATION = Opcode.TEXT, Opcode.BINARY, Opcode.CONT
_READ_AHEAD = 128 * 1024
_MESSAGE_WEIGHT = 256
_LONGEST_REASON = 123

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class WebSocketConnection(Connection):
    __slots__ = (
        "_app_is_done",
        "_awaits_pong",
        "_disconnect",
        "_fragments",
        "_is_open",
        "_messages",
        "_missing",
        "_on_closing",
        "_partial",
        "_ping_ticks",
        "_protocol",
        "_queued",
        "_replies_pile_up",
        "_sent",
        "_taken",
        "_text_checker",
        "_unparsed",
        "readers",
    )

    def __init__(
        self, site: Site, sock: socket.socket, protocol: WebSocketProtocol, on_closing: Callable[[], None]
    ) -> None:
        super().__init__(site, sock)
        self.readers = Waiters()
        self._protocol = protocol
        self._on_closing = on_closing
        self._messages: deque[tuple[Message, int]] = deque()
        self._queued = self._sent = self._taken = 0
        self._is_open = True
        self._partial = bytearray()
        """The start of a frame, of which at least `_missing` more bytes must come."""
        self._missing = 0
        self._unparsed: tuple[bytes | bytearray, int] | None = None
        """While reading is paused: the input, and the place in it at which to go on."""
        self._fragments = bytearray()
        self._text_checker: codecs.IncrementalDecoder | None = None
        self._disconnect: Message | None = None
        self._app_is_done = self._replies_pile_up = False
        interval = site.settings.ws_ping_interval
        self._ping_ticks = in_ticks(interval) if interval else NEVER
        self._heard_from_client()

    # Reading

    def data_received(self, data: bytes) -> None:
        if self.ending:
            self.note_dropped_input()
            return
        self._heard_from_client()
        if not (partial := self._partial):
            self._parse(data, 0)
            return
        partial += data
        self._missing -= len(data)
        if self._missing <= 0:
            self._partial = bytearray()
            self._parse(partial, 0)

    def _heard_from_client(self) -> None:
        if self._is_open:
            self._awaits_pong = False
            self.deadline = self.site.ticks + self._ping_ticks
        elif not self._app_is_done and not self.ending:
            self._await_answer()  # The client's close frame may be queued behind its messages.

    def _parse(self, data: bytes | bytearray, start: int) -> None:
        """Goes on only while the app keeps up: one read may hold thousands of frames, and deflate can
        expand each a thousandfold."""
        protocol = self._protocol
        while start < len(data) and not self.ending:
            try:
                frame, end = protocol.read_frame(data, start)
                if frame is None:
                    self._partial += memoryview(data)[start:]
                    self._missing = end - len(data)
                    return
                start = end
                self._take_frame(frame)
            except ProtocolError as error:
                protocol.fail(1002, str(error))
            except PayloadTooBig:
                protocol.fail(1009, f"a message is larger than {protocol.max_message_size} bytes")
            except UnicodeDecodeError:
                protocol.fail(1007, "a text is not valid UTF-8")
            if protocol.writes:
                self._send_output()
                # Pongs for a client that pings and never reads must not pile up either.
                self._replies_pile_up = not self.writable
            if (self._replies_pile_up or self._queued > _READ_AHEAD) and not self.ending:
                self._unparsed = (data, start) if start < len(data) else (b"", 0)
                self.transport.pause_reading()
                return

    def _resume_parsing(self) -> None:
        if self._unparsed is not None and self._queued <= _READ_AHEAD and not self._replies_pile_up:
            unparsed, self._unparsed = self._unparsed, None
            self.transport.resume_reading()
            self._heard_from_client()
            self._parse(*unparsed)

    def _take_frame(self, frame: Frame) -> None:
        opcode = frame.opcode
        data = frame.data
        if opcode is _TEXT or opcode is _BINARY:
            is_text = opcode is _TEXT
            if not frame.fin:
                self._text_checker = _Utf8Decoder() if is_text else None
        elif opcode is _CONTINUATION:
            is_text = self._text_checker is not None
        else:
            return
        if not frame.fin or opcode is _CONTINUATION:
            self._fragments += data
            if not frame.fin:
                if self._text_checker:
                    self._text_checker.decode(data)
                return
            data, self._fragments = self._fragments, bytearray()
        message: Message
        if is_text:
            message = {"type": "websocket.receive", "text": str(data, "utf-8"), "bytes": None}
        else:
            message = {"type": "websocket.receive", "text": None, "bytes": bytes(data)}
        if not self._app_is_done:
            weight = len(data) + _MESSAGE_WEIGHT
            self._queued += weight
            self._messages.append((message, weight))
            self.readers.wake()

    def next_message(self) -> Message | None:
        if not self._messages:
            return self._disconnect
        message, weight = self._messages.popleft()
        self._queued -= weight
        if self._unparsed is not None:
            self._resume_parsing()
        return message

    # Writing

    def send(self, text: str | None, data: bytes | None) -> None:
        if not self._is_open or self.transport.is_closing():
            self._on_closing()
            raise ClientDisconnected("the WebSocket is closed")
        if data is not None:
            data = data if type(data) is bytes else as_bytes(data, "'bytes'")
            head, payload = self._protocol.frame_message(_BINARY, data)
        elif isinstance(text, str):
            head, payload = self._protocol.frame_message(_TEXT, text.encode())
        else:
            raise AppError("websocket.send needs 'bytes', or 'text' as a str")
        self._sent += (size := len(payload))
        if size > LARGEST_COPIED:
            self.flush()
            self.transport.writelines((head, payload))
        else:
            self.write_piece(head + payload)

    def _send_output(self) -> None:
        """Send what the state machine has to say: pings, pongs and its part in closing."""
        self._is_open = self._protocol.state is State.OPEN
        for data in self._protocol.data_to_send():
            if data:
                self.write_piece(data)
            else:
                self._announce_disconnect()
                self.close_in_stages()

    def eof_received(self) -> None:
        self.flush()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._replies_pile_up = False
        if self._unparsed is not None:
            self.site.loop.call_soon(self._resume_parsing)

    # Closing

    def start_close(self, code: int, reason: str) -> None:
        """Begin the closing handshake. Messages that the client sent before it knew still reach the app."""
        if not self._is_open or self.transport.is_closing():
            return
        try:
            self._protocol.send_close(code, reason.encode()[:_LONGEST_REASON].decode(errors="ignore"))
        except ProtocolError:
            raise AppError(f"{code!r} is not a close code that can be sent") from None
        self._send_output()
        self._await_answer()

    def _await_answer(self) -> None:
        """Give the client time to answer our ping or our close."""
        site = self.site
        is_hurried = site.stopping and not self.is_slow_reader
        self.deadline = site.ticks + (LINGER_TICKS if is_hurried else in_ticks(site.settings.ws_ping_timeout))

    def _has_taken_more(self) -> bool:
        """Whether the client is working through output that our ping or our close waits behind."""
        undelivered = self.undelivered
        before, self._taken = self._taken, self._sent - undelivered
        return undelivered > 0 and self._taken > before

    def stop(self, waited: float) -> None:
        self.start_close(1001, "the server is stopping")
        if not self.is_slow_reader:
            self.deadline = min(self.deadline, self.site.ticks + LINGER_TICKS)

    def close_for_app(self, code: int, reason: str) -> None:
        self.start_close(code, reason)
        self._app_is_done = True
        self._messages.clear()
        self._queued = 0
        self._resume_parsing()

    def on_deadline(self) -> None:
        is_catching_up = self._has_taken_more()
        if not self.writable or self._unparsed is not None:
            # No answer can arrive while our writing or reading is held up, so the client gets more time.
            self._await_answer()
        elif self._is_open and not self._awaits_pong:
            self._protocol.send_ping(b"")
            self._send_output()
            self._awaits_pong = True
            self._await_answer()
        elif is_catching_up or (not self._is_open and self.is_delivering()):
            self.is_slow_reader = True
            self._await_answer()
        elif self._is_open:
            self._protocol.fail(1011, "no answer to a ping")
            self._send_output()
        else:
            self._announce_disconnect()
            self.close_in_stages()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._announce_disconnect()

    def _announce_disconnect(self) -> None:
        if self._disconnect is None:
            close = self._protocol.close_rcvd or self._protocol.close_sent
            code, reason = (int(close.code), close.reason) if close else (1006, "")
            self._disconnect = {"type": "websocket.disconnect", "code": code, "reason": reason}
            self._on_closing()
            self.readers.wake()
