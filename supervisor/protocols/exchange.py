"""One request and its response, as the app sees them: the ASGI rules, apart from any wire format."""

import asyncio
import logging
from time import monotonic
from typing import Protocol

from supervisor.protocols.asgi import (
    App,
    AppError,
    ClientDisconnected,
    Message,
    Scope,
    as_bytes,
    is_disconnect,
)
from supervisor.protocols.extensions import send_extension
from supervisor.protocols.refusal import PLAIN_TEXT
from supervisor.protocols.response_headers import ResponseField
from supervisor.protocols.running import current_request, request_name
from supervisor.protocols.site import Site, in_ticks
from supervisor.protocols.waiters import Waiters

logger = logging.getLogger("supervisor")

_BODILESS = frozenset((204, 205, 304))
_MOST_CHUNKS = 256
_CLIENT_LEFT = 499

# Sends to a client that left are dropped, as spec 2.3 has it, so that the app's clean-up and background
# tasks still run. An app that streams on for this long is not listening, and gets an error instead.
_ORPHAN_TICKS = in_ticks(5)


class Wire(Protocol):
    """The wire side of an exchange."""

    def want_body(self, exchange: "Exchange") -> None:
        """The app waits for more of the request body."""

    def write(self, exchange: "Exchange", body: bytes, more: bool) -> None:
        """Send the head, unless it is sent, and a piece of the body."""

    def inform(self, status: int, fields: list[ResponseField]) -> None:
        """Send an interim response."""

    def write_from_file(self, exchange: "Exchange", descriptor: int, size: int) -> int:
        """Have the kernel send up to `size` bytes from `exchange.bytes_sent` on. Returns how many it did."""

    def must_pace(self) -> bool: ...
    async def pace(self) -> None: ...

    def cut_short(self) -> None:
        """End the response so that the client sees that it is incomplete."""


class Exchange:
    __slots__ = (
        "_body_complete",
        "_body_delivered",
        "_chunks",
        "_hung_up",
        "_waiters",
        "awaits_trailers",
        "bodiless",
        "buffered",
        "bytes_sent",
        "close",
        "done",
        "fields",
        "head_sent",
        "length",
        "lost_at",
        "method",
        "scope",
        "site",
        "started_at",
        "status",
        "target",
        "trailers",
        "wire",
    )

    # Set when the response starts.
    bodiless: bool
    close: bool
    fields: list[ResponseField]
    length: int | None
    trailers: list[ResponseField] | None
    """None unless the app has announced trailers."""
    awaits_trailers: bool

    def __init__(
        self, site: Site, wire: Wire, scope: Scope, method: bytes, target: bytes, has_body: bool
    ) -> None:
        self.site = site
        self.wire = wire
        self.scope = scope
        # Kept apart from the scope, which the app may change.
        self.method = method
        self.target = target
        self.status = self.bytes_sent = self.buffered = 0
        self.head_sent = self.done = self._body_delivered = self._hung_up = False
        self._body_complete = not has_body
        self._chunks: list[bytes] = []
        self.lost_at: int | None = None
        self._waiters: Waiters | None = None
        self.started_at = site.scheduler.start_soon(self)

    def __str__(self) -> str:
        return request_name(self.method, self.target)

    async def run(self, app: App) -> None:
        site = self.site
        scheduler = site.scheduler
        scheduler.unstarted -= 1
        site.note_request(self.method, self.target)
        current_request.set(self)
        try:
            await app(self.scope, self.receive, self.send)
        except BaseException as error:  # Even SystemExit: one handler must not end the others.
            if not (self._hung_up and (is_disconnect(error) or isinstance(error, asyncio.CancelledError))):
                logger.error("Exception in %s", self, exc_info=error)
            self.app_failed()
        else:
            if not self.done:
                self.app_left_response_open()
        finally:
            if self in scheduler.tasks:
                scheduler.forget(self)

    def app_left_response_open(self) -> None:
        if not self._hung_up:
            logger.error("The app returned from %s without a complete response", self)
        self.app_failed()

    def app_failed(self) -> None:
        if self.done:
            return
        if self.head_sent or self._hung_up:
            self._cut_short()
        else:
            self.answer(500, "Internal Server Error")

    def _cut_short(self) -> None:
        self.wire.cut_short()
        self.finish()

    def answer(self, status: int, text: str, *headers: tuple[bytes, bytes]) -> None:
        """Respond in the app's place."""
        self._start(status, [PLAIN_TEXT, *headers])
        self.write_body(text.encode() + b"\n", False)

    # Called by the wire

    @property
    def is_open_websocket(self) -> bool:
        return self.status == 101 and not self._hung_up

    @property
    def is_waiting(self) -> bool:
        return self._waiters is not None and self._waiters.are_waiting

    def feed_body(self, chunk: bytes, complete: bool) -> None:
        self._body_complete = complete
        if chunk and not self.done:
            self._chunks.append(chunk)
            self.buffered += len(chunk)
            if len(self._chunks) > _MOST_CHUNKS:  # Tiny ones weigh far more than their content.
                self._chunks = [b"".join(self._chunks)]
        if self._waiters:
            self._waiters.wake()

    def hang_up(self) -> None:
        """The client sends no more. It may still be reading."""
        self._hung_up = True
        if self._waiters:
            self._waiters.wake()

    def lose(self) -> None:
        """The client is gone."""
        if self.lost_at is None:
            self.lost_at = self.site.ticks
            self.hang_up()

    def stated_length(self, first_size: int, more: bool) -> int | None:
        """The Content-Length for a head that goes out with a first piece of the body."""
        if self.bodiless:
            return None if self.status == 204 else 0 if self.status == 205 else self.length
        return first_size if self.length is None and not more else self.length

    def flush_head(self) -> None:
        if self.lost_at is None and not self.done:
            self.wire.write(self, b"", True)

    # Called by the app

    async def receive(self) -> Message:
        while not self.done:
            if self._chunks or (self._body_complete and not self._body_delivered):
                body = b"".join(self._chunks)
                self._chunks.clear()
                self.buffered = 0
                self._body_delivered = self._body_complete
                return {"type": "http.request", "body": body, "more_body": not self._body_complete}
            if self._hung_up:
                break
            self.wire.want_body(self)
            await self.wait_for_news()
        return {"type": "http.disconnect"}

    def wait_for_news(self) -> asyncio.Future[None]:
        if self._waiters is None:
            self._waiters = Waiters()
        return self._waiters.wait(self.site.loop)

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind == "http.response.body" and self.status and not self.done:
            body = message.get("body", b"")
            more = message.get("more_body", False)
            self.write_body(body if type(body) is bytes else as_bytes(body or b"", "a response body"), more)
            if more:
                if self.lost_at is not None:
                    await self._stream_to_nobody(self.lost_at)
                elif self.wire.must_pace():
                    await self.wire.pace()
        elif kind == "http.response.start" and not self.status:
            self._start(message["status"], message.get("headers") or ())
            if message.get("trailers"):
                self.trailers = []
            if self.length is None:
                self.site.scheduler.flush_head_soon(self)
        else:
            await send_extension(self, message)

    async def _stream_to_nobody(self, lost_at: int) -> None:
        if self.site.ticks - lost_at >= _ORPHAN_TICKS:
            raise ClientDisconnected("the client has disconnected")
        await asyncio.sleep(0)

    def _start(self, status: int, headers: list[tuple[bytes, bytes]] | tuple[()]) -> None:
        if not isinstance(status, int) or status < 200 or status > 599:
            raise AppError(f"{status!r} is not a valid response status: expected an int from 200 to 599")
        self.fields, self.length, self.close = self.site.response_rules.check(headers)
        self.trailers = None
        self.awaits_trailers = False
        self.bodiless = status in _BODILESS or self.method == b"HEAD"
        self.status = status

    def write_body(self, body: bytes, more: bool) -> None:
        if self.bodiless:
            body = b""
        else:
            sent = self.bytes_sent + len(body)
            length = self.length
            if length is not None and sent != length and (sent > length or not more):
                if sent < length and self._hung_up:  # An app that hears of a disconnect may well stop early.
                    self._cut_short()
                    return
                raise AppError(f"the response body has {sent} bytes but its Content-Length is {length}")
            self.bytes_sent = sent
        if self.trailers is not None:
            if self.awaits_trailers:
                raise AppError("the response body is complete: only trailers may follow")
            self.awaits_trailers, more = not more, True
        if self.lost_at is None:
            self.wire.write(self, body, more)
        if not more:
            self.finish()

    def finish(self) -> None:
        self.done = True
        if self._waiters:
            self._waiters.wake()
        if not self.head_sent:
            self.status = _CLIENT_LEFT
        site = self.site
        site.durations[self.status].append(monotonic() - self.started_at)
        if site.on_response:
            site.on_response(self)
