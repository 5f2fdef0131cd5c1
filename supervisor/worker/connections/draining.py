"""Lets a worker's work in progress end, when it retires or the server stops."""

import asyncio
import time
from contextlib import suppress

from supervisor.ipc.messages import Drain
from supervisor.ipc.scoreboard import Row
from supervisor.protocols.site import TICK, OpenConnection, Site
from supervisor.protocols.websocket.connection import WebSocketConnection
from supervisor.system.log import logger
from supervisor.worker.connections.handoff import Handoff
from supervisor.worker.connections.intake import Intake

_SHORTEST_WAIT = 0.002
_WEBSOCKET_SPACING = 0.1
_CANCEL_WAIT = 1.0
_TAKER_WAIT = 1.0
_PAUSE_AFTER_TAKING_BACK = 5.0


class Drainer:
    def __init__(self, site: Site, row: Row, handoff: Handoff, intake: Intake, order: Drain) -> None:
        self._site = site
        self._row = row
        self._handoff = handoff
        self._intake = intake
        self._closes_planned: set[OpenConnection] = set()
        self._stopping_since = self._paused_until = 0.0
        self._taker_seen_at = time.monotonic()
        self._may_move = site.can_move
        site.draining = True
        site.on_idle = self._move
        self.update(order)

    def update(self, order: Drain) -> None:
        self._order = order
        if order.stopping and not self._site.stopping:
            self._site.stopping = True
            self._stopping_since = time.monotonic()
            self.stop_moving()
        self._look_for_takers()

    def stop_moving(self) -> None:
        self._may_move = self._site.can_move = False

    async def run(self) -> None:
        # This polls, because connections may still be on their way in, and the queue may be full.
        wait = _SHORTEST_WAIT
        while self._watch_queue() or self._row.connections or self._site.scheduler.busy:
            left = self._order.deadline - time.monotonic()
            before = self._row.connections
            if self._site.stopping:
                self._close_resting()
            else:
                self._look_for_takers()
                self._pass_on(left)
            if left <= 0:
                await self._abort()
                return
            await asyncio.sleep(min(wait, left))
            wait = _SHORTEST_WAIT if before - self._row.connections > 16 else min(wait * 1.5, TICK / 2)

    def _look_for_takers(self) -> None:
        now = time.monotonic()
        if self._handoff.has_taker():
            self._taker_seen_at = now
        # The successor may need a moment to read its own order, which is no cause to send clients away.
        has_hope = self._paused_until <= now < self._taker_seen_at + _TAKER_WAIT
        self._site.can_move = self._may_move and has_hope and self._handoff.is_admitted

    def _move(self, connection: OpenConnection) -> bool:
        return self._site.can_move and self._handoff.give(connection)

    def _watch_queue(self) -> bool:
        """Take back what nobody has taken, and say whether the queue still needs watching."""
        handoff = self._handoff
        if not (first := handoff.ahead_of_ours()):
            return False
        if time.monotonic() - first.sent_at < _TAKER_WAIT and not self._site.stopping:
            return True
        if time.monotonic() < self._order.deadline:
            self._paused_until = time.monotonic() + _PAUSE_AFTER_TAKING_BACK
            self._site.can_move = False
            with suppress(OSError):  # The queue is empty, or this worker is full.
                # A client that has met a newer release must not go back to this one.
                while (first := handoff.ahead_of_ours()) and first.release <= handoff.release:
                    self._intake.take_moved()
        return True

    def _pass_on(self, left: float) -> None:
        websockets = []
        has_room = True
        for connection in list(self._site.connections):
            if isinstance(connection, WebSocketConnection):
                if connection not in self._closes_planned:
                    websockets.append(connection)
            elif not connection.movable:
                connection.retire()
            elif has_room:
                has_room = self._move(connection)
        # The closes are spread out, so that the clients do not all come back at once.
        window = min(self._site.settings.ws_close_spread, left / 2, len(websockets) * _WEBSOCKET_SPACING)
        for position, websocket in enumerate(websockets):
            delay = window * position / len(websockets)
            self._site.loop.call_later(delay, websocket.start_close, 1012, "service restart")
        self._closes_planned.update(websockets)

    def _close_resting(self) -> None:
        waited = time.monotonic() - self._stopping_since
        for connection in list(self._site.connections):
            connection.stop(waited)

    async def _abort(self) -> None:
        tasks = self._site.scheduler.tasks
        if tasks:
            names = ", ".join(str(exchange) for exchange in list(tasks)[:5])
            logger.warning("Time is up: aborting %d unfinished requests (%s)", len(tasks), names)
        for connection in list(self._site.connections):
            connection.abort()
        for exchange, task in tasks.items():
            exchange.lose()
            task.cancel()
        await asyncio.sleep(0)
        if tasks:
            await asyncio.wait(tasks.values(), timeout=_CANCEL_WAIT)
