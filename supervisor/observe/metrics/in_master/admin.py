"""--admin: read-only health and metrics, answered by the master over the same HTTP code as the app's."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from supervisor.master import capacity
from supervisor.master.child import ChildProcess
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle.actions import Action, Started
from supervisor.master.listeners import Listeners
from supervisor.master.main import Master
from supervisor.observe.metrics import exposition
from supervisor.observe.metrics.in_master.page import MetricsPage
from supervisor.protocols.asgi import Receive, Scope, Send
from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.http1.head import HeadParser
from supervisor.protocols.site import TICK, Site
from supervisor.settings import Settings
from supervisor.system.log import logger

_MAX_CONNECTIONS = 128
_TEXT = "text/plain; charset=utf-8"

_Answer = tuple[int, str, bytes]


class AdminServer(MasterHalf):
    def __init__(self, master: Master, metrics: MetricsPage, listeners: Listeners) -> None:
        self._loop = loop = master.loop
        self._reports = master.reports
        self._metrics = metrics
        self._addresses = listeners.addresses
        self._pages: dict[str, Callable[[], Awaitable[_Answer]]] = {
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/metrics": self._scrape,
        }
        settings = Settings(app="admin:app", header_timeout=5, body_timeout=5, send_timeout=10)
        self._site = Site(loop, settings, self._app, {}, self)
        self._parser = HeadParser(settings)
        self._tasks = [loop.create_task(self._accept(listener)) for listener in listeners.sockets]
        self._tick()

    def perform(self, action: Action, child: ChildProcess | None) -> None:
        if isinstance(action, Started):
            logger.info("Health and metrics are on %s", ", ".join(self._addresses))

    def add_status(self, status: dict[str, Any]) -> None:
        status["admin_addresses"] = self._addresses

    # The master's own requests are not metered.

    def note_request(self, method: bytes, target: bytes) -> None:
        pass

    def requests_started(self, count: int) -> None:
        pass

    def requests_finished(self, count: int) -> None:
        pass

    def connection_closed(self) -> None:
        pass

    def _tick(self) -> None:
        self._loop.call_later(TICK, self._tick)
        self._site.tick()
        self._site.durations.clear()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                sock, _ = await self._loop.sock_accept(listener)
                if len(self._site.connections) >= capacity.most_clients(_MAX_CONNECTIONS):
                    # The newcomer may be the probe that decides this server's fate, so another makes room.
                    min(self._site.connections, key=lambda each: each.deadline).abort()
                connection = HttpConnection(self._site, sock, self._parser, None, ("admin", None))
                await self._loop.connect_accepted_socket(lambda: connection, sock)  # noqa: B023
            except OSError:
                await asyncio.sleep(TICK)

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (page := self._pages.get(scope["path"])) is None or scope["type"] != "http":
            status, kind, body = 404, _TEXT, f"Try {', '.join(self._pages)}\n".encode()
        elif scope["method"] not in ("GET", "HEAD"):
            status, kind, body = 405, _TEXT, b"This address is read-only\n"
        else:
            status, kind, body = await page()
        headers = [
            (b"content-type", kind.encode()),
            (b"cache-control", b"no-store"),
            (b"allow", b"GET, HEAD"),
        ]
        prefix = "http" if scope["type"] == "http" else "websocket.http"
        await send({"type": f"{prefix}.response.start", "status": status, "headers": headers})
        await send({"type": f"{prefix}.response.body", "body": body})

    async def _health(self) -> _Answer:
        health = self._reports.health()
        return 503 if health.status == "dead" else 200, "application/json", msgspec.json.encode(health)

    async def _readiness(self) -> _Answer:
        health = self._reports.health()
        return 200 if health.ready else 503, "application/json", msgspec.json.encode(health)

    async def _scrape(self) -> _Answer:
        return 200, exposition.CONTENT_TYPE, await self._metrics.render()
