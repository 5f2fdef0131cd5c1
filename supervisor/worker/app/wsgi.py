"""Serves a WSGI app through a2wsgi, and holds it to PEP 3333 where a client leaves or the app fails."""

import io
import math
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import unquote_to_bytes

from a2wsgi import WSGIMiddleware

from supervisor.protocols.asgi import App, AppError, ClientDisconnected, Message, Receive, Scope, Send
from supervisor.protocols.retry_later import refuse
from supervisor.protocols.running import request_name
from supervisor.settings import Settings
from supervisor.worker.app.wsgi_threads import Threads

Environ = dict[str, Any]
Write = Callable[[bytes], object]
StartResponse = Callable[..., Write]
WsgiApp = Callable[[Environ, StartResponse], Iterable[bytes]]

_BRIDGE = "supervisor.wsgi"


def from_wsgi(wsgi_app: WsgiApp, settings: Settings) -> App:
    def in_thread(environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        bridge = environ["asgi.scope"].pop(_BRIDGE)
        _complete(environ, bridge)
        return _Response(wsgi_app, environ, start_response, bridge)

    adapted = cast(App, WSGIMiddleware(cast(Any, in_thread), workers=settings.wsgi_threads))
    threads = Threads(settings.wsgi_threads, settings.hang_timeout)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await adapted(scope, receive, send)
            return
        bridge = _Bridge(scope, receive, send)
        if not await threads.take(bridge):
            await refuse(
                scope, receive, send, HTTPStatus.SERVICE_UNAVAILABLE, 1, "no thread came free in time"
            )
            return
        # X_User and X-User would share a key, so a client could add to a header that a proxy sets.
        headers = [header for header in scope["headers"] if b"_" not in header[0]]
        try:
            await adapted(scope | {"headers": headers, _BRIDGE: bridge}, bridge.receive, bridge.send)
            bridge.check()
        finally:
            bridge.failure = ClientDisconnected("the request has ended")
            threads.give_back(bridge)

    return app


def _complete(environ: Environ, bridge: _Bridge) -> None:
    scope = environ["asgi.scope"]
    target = scope["raw_path"] + b"?" * bool(scope["query_string"]) + scope["query_string"]
    # From the bytes, since the decoded path has lost those that are not UTF-8.
    path = unquote_to_bytes(scope["raw_path"]).decode("latin-1")
    prefix = environ["SCRIPT_NAME"] = environ["SCRIPT_NAME"].rstrip("/")
    if os.environ.get("SCRIPT_NAME"):
        path = path.removeprefix(scope["root_path"])
    environ["PATH_INFO"] = path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path
    environ["RAW_URI"] = target.decode("latin-1")
    environ.setdefault("REMOTE_ADDR", "")
    environ["wsgi.errors"] = sys.stderr
    environ["wsgi.input"] = io.BufferedReader(_Input(environ["wsgi.input"], bridge))
    environ["wsgi.input_terminated"] = True  # Or Flask takes a chunked body for an empty one.


class _Input(io.RawIOBase):
    """Makes a whole file object of a2wsgi's body, which has only some of the methods."""

    def __init__(self, body: Any, bridge: _Bridge) -> None:
        self._body = body
        self._bridge = bridge

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # Only what has arrived: a larger read would wait for the client to send that much.
        data = self._body.read(min(len(buffer), self._bridge.unread or 1))
        self._bridge.unread -= len(data)
        buffer[: len(data)] = data
        return len(data)


class _Bridge:
    """The event loop's side of one request."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.route = request_name(scope["method"].encode(), scope["raw_path"])
        self.silent_since = math.inf
        self.unread = 0
        self.failure: Exception | None = None
        self._receive = receive
        self._send = send

    def check(self) -> None:
        if self.failure:
            raise self.failure

    async def receive(self) -> Message:
        message = await self._wait_for_client(self._receive())
        if message["type"] == "http.disconnect":
            # a2wsgi would report the end of the body, and the app would take a part for the whole.
            raise ClientDisconnected("the client left before the end of the request body")
        self.unread += len(message.get("body", b""))
        return message

    async def send(self, message: Message) -> None:
        # After an error here a2wsgi would stop emptying its queue, and the thread would wait for ever.
        if not self.failure:
            try:
                await self._wait_for_client(self._send(message))
            except Exception as error:
                self.failure = error

    async def _wait_for_client[T](self, transfer: Awaitable[T]) -> T:
        self.silent_since = math.inf
        try:
            return await transfer
        finally:
            self.silent_since = time.monotonic()


class _Response:
    """The thread's side. The head waits for the first bytes, so that the app can still replace it."""

    def __init__(self, app: WsgiApp, environ: Environ, start: StartResponse, bridge: _Bridge) -> None:
        self._start = start
        self._bridge = bridge
        self._head: tuple[str, list[tuple[str, str]]] | None = None
        self._writer: Write | None = None
        self._chunks = app(environ, self._start_response)

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            self._bridge.check()
            if chunk:
                self._begin()
                yield chunk
        self._begin()

    def close(self) -> None:
        if hasattr(self._chunks, "close"):
            self._chunks.close()

    def _start_response(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Write:
        if exc_info and self._writer:
            raise exc_info[1].with_traceback(exc_info[2])
        self._head = status, headers
        return lambda chunk: self._begin()(chunk)

    def _begin(self) -> Write:
        self._bridge.check()
        if not self._writer:
            if not self._head:
                raise AppError("the WSGI app did not call start_response")
            self._writer = self._start(*self._head)
        return self._writer
