"""One request and its response, as the app sees them: the ASGI rules, apart from any wire format."""

import asyncio
import os
import stat
from collections import defaultdict
from collections.abc import Callable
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
from supervisor.protocols.refusal import PLAIN_TEXT
from supervisor.protocols.response_headers import ResponseField, ResponseRules, list_items
from supervisor.protocols.running import current_request, request_name
from supervisor.protocols.scheduler import Scheduler
from supervisor.protocols.waiters import Waiters
from supervisor.system.log import logger

_BODILESS = frozenset((204, 205, 304))
_MOST_CHUNKS = 256
_CLIENT_LEFT = 499
_FILE_PIECE = 64 * 1024
_FILE_TURN = 1024 * 1024

# Hints and trailers get neither a date nor the defaults of --header.
_check_without_defaults = ResponseRules().check


class ExchangeSite(Protocol):
    """The part of a site that an exchange uses."""

    loop: asyncio.AbstractEventLoop
    scheduler: Scheduler[Exchange]
    response_rules: ResponseRules
    ticks: int
    orphan_ticks: int
    note_request: Callable[[bytes, bytes], None]
    durations: defaultdict[int, list[float]]
    on_response: Callable[[Exchange], None] | None


class Wire(Protocol):
    """The wire side of an exchange."""

    def want_body(self, exchange: Exchange) -> None:
        """The app waits for more of the request body."""

    def write(self, exchange: Exchange, body: bytes, more: bool) -> None:
        """Send the head, unless it is sent, and a piece of the body."""

    def inform(self, status: int, fields: list[ResponseField]) -> None:
        """Send an interim response."""

    def write_from_file(self, exchange: Exchange, descriptor: int, size: int) -> int:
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

    # These are set when the response starts.
    bodiless: bool
    close: bool
    fields: list[ResponseField]
    length: int | None
    trailers: list[ResponseField] | None
    """None unless the app has announced trailers."""
    awaits_trailers: bool

    def __init__(
        self, site: ExchangeSite, wire: Wire, scope: Scope, method: bytes, target: bytes, has_body: bool
    ) -> None:
        self.site = site
        self.wire = wire
        self.scope = scope
        # The method and target are kept apart from the scope, which the app may change.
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
        except BaseException as error:  # Not even SystemExit in one handler may end the others.
            if not (self._hung_up and (is_disconnect(error) or isinstance(error, asyncio.CancelledError))):
                logger.error("Exception in %s", self, exc_info=error)
            self.app_failed()
        else:
            if not self.done:
                if not self._hung_up:
                    logger.error("The app returned from %s without a complete response", self)
                self.app_failed()
        finally:
            # The scheduler itself counts a request that ended before it could be listed.
            if scheduler.tasks.pop(self, None) is not None:
                scheduler.meter.requests_finished(1)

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
            if len(self._chunks) > _MOST_CHUNKS:  # Many tiny chunks take far more memory than one large.
                self._chunks = [b"".join(self._chunks)]
        if self._waiters is not None:
            self._waiters.wake()

    def hang_up(self) -> None:
        """The client sends no more. It may still be reading."""
        self._hung_up = True
        if self._waiters is not None:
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
        if not (self.head_sent or self.done) and self.lost_at is None:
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
        if self.status and kind == "http.response.body" and not self.done:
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
            await self._send_extension(message)

    async def _stream_to_nobody(self, lost_at: int) -> None:
        """Sends to a client that left are dropped, as ASGI 2.3 has it, so that the app's clean-up still runs.
        An app that streams on for long is not listening for the disconnect, and gets an error instead."""
        if self.site.ticks - lost_at >= self.site.orphan_ticks:
            raise ClientDisconnected("the client has disconnected")
        await asyncio.sleep(0)

    def _start(self, status: int, headers: list[tuple[bytes, bytes]] | tuple[()]) -> None:
        if not isinstance(status, int) or status < 200 or status > 599:
            raise AppError(f"{status!r} is not a valid response status: expected an int from 200 to 599")
        self.fields, self.length, self.close = self.site.response_rules.check(headers)
        self.trailers = None
        self.awaits_trailers = False
        self.bodiless = (status != 200 and status in _BODILESS) or self.method == b"HEAD"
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
        if self._waiters is not None:
            self._waiters.wake()
        if not self.head_sent:
            self.status = _CLIENT_LEFT
        site = self.site
        site.durations[self.status].append(monotonic() - self.started_at)
        if site.on_response is not None:
            site.on_response(self)

    # ASGI's extensions: a file sent by its path, trailers and early hints

    async def _send_extension(self, message: Message) -> None:
        """Raises AppError for any other message, and for one that is out of turn."""
        kind = message["type"]
        is_open = self.status and not self.done
        if kind == "http.response.pathsend" and is_open and not self.bytes_sent:
            await self._send_path(message["path"])
        elif kind == "http.response.trailers" and is_open and self.awaits_trailers:
            self._send_trailers(message)
        elif kind == "http.response.early_hint" and not self.done:
            await self._send_hints(message)
        else:
            phase = "complete" if self.done else "started" if self.status else "not started"
            raise AppError(f"unexpected ASGI message {kind!r}: the response is {phase}")

    async def _send_hints(self, message: Message) -> None:
        fields, _, _ = _check_without_defaults([(b"link", link) for link in message["links"]])
        if fields and not self.head_sent and self.lost_at is None:
            self.wire.inform(103, fields)
            if self.wire.must_pace():
                await self.wire.pace()

    def _send_trailers(self, message: Message) -> None:
        fields, _, _ = _check_without_defaults(message.get("headers") or ())
        # A client that has not said that it reads trailers may choke on them.
        accepted = (list_items(value) for name, value in self.scope.get("headers", ()) if name == b"te")
        if not self.bodiless and any(b"trailers" in items for items in accepted):
            self.trailers = (self.trailers or []) + fields
        if not message.get("more_trailers"):
            if self.lost_at is None:
                self.wire.write(self, b"", False)
            self.finish()

    async def _send_path(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a FIFO must not block the loop.
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise AppError(f"http.response.pathsend needs a regular file, and {path!r} is none")
            if self.length is None:
                self.length = status.st_size
            if self.bodiless:
                self.write_body(b"", False)
            elif status.st_size == self.length:
                await self._send_file(path, descriptor, status.st_size)
            else:
                raise AppError(f"{path!r} has {status.st_size} bytes but the Content-Length is {self.length}")
        finally:
            os.close(descriptor)

    async def _send_file(self, path: str, descriptor: int, size: int) -> None:
        wire = self.wire
        while (left := size - self.bytes_sent) > _FILE_PIECE and self.lost_at is None:
            if sent := wire.write_from_file(self, descriptor, min(left, _FILE_TURN)):
                self.bytes_sent += sent
            elif piece := os.pread(descriptor, _FILE_PIECE, self.bytes_sent):
                # A full socket leads here too. The transport keeps the piece, which makes `pace` wait.
                self.write_body(piece, True)
            else:
                raise AppError(f"{path!r} has shrunk while it was being sent")
            if self.bytes_sent < size:
                await wire.pace()
        if self.lost_at is not None:
            left = 0
        self.write_body(os.pread(descriptor, left, self.bytes_sent) if left else b"", False)
