"""Lets a worker's work in progress end, when it retires or the server stops."""

import asyncio
import logging
import time

from supervisor.ipc.messages import Drain
from supervisor.ipc.scoreboard import Seat
from supervisor.protocols.connection import Connection
from supervisor.protocols.host import TICK, Host
from supervisor.protocols.http1.connection import HttpConnection
from supervisor.protocols.websocket.connection import WebSocketConnection
from supervisor.worker.connections.handoff import Handoff

logger = logging.getLogger("supervisor")

_SHORTEST_WAIT = 0.002
_WEBSOCKET_SPACING = 0.1
_CANCEL_WAIT = 1.0


class Drainer:
    def __init__(self, host: Host, seat: Seat, handoff: Handoff, order: Drain) -> None:
        self._host = host
        self._seat = seat
        self._handoff = handoff
        self._closes_planned: set[Connection] = set()
        self._stopping_since = 0.0
        self.update(order)

    def update(self, order: Drain) -> None:
        self._order = order
        self._host.draining = True
        self._host.stopping = order.stopping
        self._host.on_idle = None if order.stopping else self._move
        if order.stopping and not self._stopping_since:
            self._stopping_since = time.monotonic()

    async def run(self) -> None:
        # Looks again and again: connections may still be on their way in, and the queue may be full.
        wait = _SHORTEST_WAIT
        while self._seat.connections or self._host.scheduler.busy:
            left = self._order.deadline - time.monotonic()
            before = self._seat.connections
            if self._order.stopping:
                self._close_resting()
            else:
                self._pass_on(left)
            if left <= 0:
                await self._abort()
                return
            await asyncio.sleep(min(wait, left))
            wait = _SHORTEST_WAIT if before - self._seat.connections > 16 else min(wait * 1.5, TICK / 2)

    def _move(self, connection: Connection) -> bool:
        assert isinstance(connection, HttpConnection)
        return self._handoff.give(connection)

    def _pass_on(self, left: float) -> None:
        websockets = []
        has_room = True
        for connection in list(self._host.connections):
            if isinstance(connection, WebSocketConnection):
                if connection not in self._closes_planned:
                    websockets.append(connection)
            elif not connection.movable:
                connection.retire()
            elif has_room:
                has_room = self._move(connection)
        # Spread out, so that the clients do not all come back at once.
        window = min(self._host.settings.ws_close_spread, left / 2, len(websockets) * _WEBSOCKET_SPACING)
        for position, websocket in enumerate(websockets):
            delay = window * position / len(websockets)
            self._host.loop.call_later(delay, websocket.start_close, 1012, "service restart")
        self._closes_planned.update(websockets)

    def _close_resting(self) -> None:
        waited = time.monotonic() - self._stopping_since
        for connection in list(self._host.connections):
            connection.stop(waited)

    async def _abort(self) -> None:
        tasks = self._host.scheduler.tasks
        if tasks:
            names = ", ".join(str(exchange) for exchange in list(tasks)[:5])
            logger.warning("Time is up: aborting %d unfinished requests (%s)", len(tasks), names)
        for connection in list(self._host.connections):
            connection.abort()
        for exchange, task in tasks.items():
            exchange.lose()
            task.cancel()
        await asyncio.sleep(0)
        if tasks:
            await asyncio.wait(tasks.values(), timeout=_CANCEL_WAIT)
