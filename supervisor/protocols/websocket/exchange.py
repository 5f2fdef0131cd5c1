"""A WebSocket as the app sees it. Until the app accepts, it is an HTTP exchange that holds the handshake."""

import asyncio
import logging
import socket
from functools import partial
from typing import Protocol

from websockets.datastructures import Headers
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.headers import parse_subprotocol
from websockets.http11 import Request
from websockets.protocol import State

from supervisor.protocols.asgi import App, AppError, ClientDisconnected, Message, Receive, Scope, Send
from supervisor.protocols.connection import Connection
from supervisor.protocols.exchange import Exchange, Wire
from supervisor.protocols.response_headers import ResponseField
from supervisor.protocols.site import Site
from supervisor.protocols.websocket.connection import WebSocketConnection
from supervisor.protocols.websocket.protocol import WebSocketProtocol

_HANDSHAKE_HEADERS = (b"connection", b"upgrade", b"sec-websocket-")

# A 4 KiB window keeps a socket's compression state near 50 KiB; zlib's defaults take over 300 KiB.
_DEFLATE = ServerPerMessageDeflateFactory(
    server_max_window_bits=12, client_max_window_bits=12, compress_settings={"memLevel": 5, "level": 1}
)

# The library reports each close at INFO and each frame at DEBUG, whatever level the app gives the root.
_library_logger = logging.getLogger("supervisor.websockets")
_library_logger.setLevel(logging.WARNING)


class Upgradable(Wire, Protocol):
    """A wire whose transport a WebSocket can take over."""

    socket: socket.socket
    transport: asyncio.Transport

    def switch_protocols(self, fields: list[ResponseField], successor: Connection) -> None:
        """Send the 101 response, and hand the transport over."""


class WebSocketExchange(Exchange):
    __slots__ = ("_announced", "_connection", "_handshake_headers", "_protocol")

    site: Site
    wire: Upgradable

    async def run(self, app: App) -> None:
        self._announced = False
        self._connection: WebSocketConnection | None = None
        await super().run(partial(self._call_app, app))

    async def _call_app(self, app: App, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._check_handshake():
            return
        await app(scope, receive, send)
        if self._connection:
            self._connection.close_for_app(1000, "")
        elif not self.status and not self._hung_up:
            self.answer(403, "Forbidden")

    def _check_handshake(self) -> bool:
        settings = self.site.settings
        self._protocol = WebSocketProtocol(
            extensions=[_DEFLATE] if settings.ws_per_message_deflate else None,
            state=State.OPEN,
            max_size=settings.ws_max_size,
            logger=_library_logger,
        )
        scope = self.scope
        headers = Headers(
            (name.decode(), value.decode("latin-1"))
            for name, value in scope["headers"]
            if name.startswith(_HANDSHAKE_HEADERS)
        )
        if self.method != b"GET":
            self.answer(405, "A WebSocket handshake must be a GET", (b"allow", b"GET"))
            return False
        response = self._protocol.accept(Request("/", headers))
        if response.status_code != 101:
            self.answer(400, response.body.decode().rstrip(), (b"sec-websocket-version", b"13"))
            return False
        self._handshake_headers = [
            (name.lower().encode(), value.encode())
            for name, value in response.headers.raw_items()
            if name != "Date"
        ]
        del scope["method"]
        scope["type"] = "websocket"
        scope["scheme"] = "wss" if scope["scheme"] == "https" else "ws"
        scope["asgi"] = {"version": "3.0", "spec_version": "2.5"}
        tls = scope["extensions"].get("tls")
        scope["extensions"] = {"websocket.http.response": {}} | ({"tls": tls} if tls else {})
        scope["subprotocols"] = [
            name for value in headers.get_all("sec-websocket-protocol") for name in parse_subprotocol(value)
        ]
        return True

    async def receive(self) -> Message:
        if not self._announced:
            self._announced = True
            return {"type": "websocket.connect"}
        while (connection := self._connection) is None:
            if self.done or self._hung_up:
                return {"type": "websocket.disconnect", "code": 1006, "reason": ""}
            await self.wait_for_news()
        while (message := connection.next_message()) is None:
            await connection.readers.wait(self.site.loop)
        return message

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if connection := self._connection:
            if kind == "websocket.send":
                connection.send(message.get("text"), message.get("bytes"))
                if connection.must_pace():
                    await connection.pace()
            elif kind == "websocket.close":
                connection.close_for_app(message.get("code") or 1000, message.get("reason") or "")
            else:
                raise AppError(f"unexpected ASGI message {kind!r}: the WebSocket is accepted")
        elif kind in ("websocket.http.response.start", "websocket.http.response.body"):
            await super().send(message | {"type": kind.removeprefix("websocket.")})
        elif kind == "websocket.accept" and not self.status:
            self._accept(message)
        elif kind == "websocket.close":
            if not self.status:
                self.answer(403, "Forbidden")
        else:
            raise AppError(f"unexpected ASGI message {kind!r}: the WebSocket is not accepted")

    def _accept(self, message: Message) -> None:
        if self._hung_up or self.wire.transport.is_closing():
            self.hang_up()
            raise ClientDisconnected("the client left during the WebSocket handshake")
        headers = [*self._handshake_headers, *(message.get("headers") or ())]
        if subprotocol := message.get("subprotocol"):
            headers.append((b"sec-websocket-protocol", subprotocol.encode()))
        fields, _, _ = self.site.response_rules.check(headers)
        self.status = 101
        self.head_sent = True
        self.finish()
        del self._handshake_headers
        self._connection = WebSocketConnection(self.site, self.wire.socket, self._protocol, self.hang_up)
        self.wire.switch_protocols(fields, self._connection)

    def app_failed(self) -> None:
        if self._connection:
            self._connection.close_for_app(1011, "")
        else:
            super().app_failed()
