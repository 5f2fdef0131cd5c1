"""What all the connections of one worker share."""

import asyncio
import math
import socket
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

from supervisor.protocols.asgi import App
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.response_headers import ResponseRules
from supervisor.protocols.scheduler import Meter, Scheduler
from supervisor.settings import Settings

TICK = 0.25
"""Seconds between calls of `Site.tick`."""


def in_ticks(seconds: float) -> int:
    # One tick is added because the current one is partly over.
    return math.ceil(seconds / TICK) + 1


class OpenConnection(Protocol):
    """What a site and its owner ask of a connection, whichever protocol it speaks."""

    deadline: int
    socket: socket.socket

    @property
    def movable(self) -> bool: ...
    def expire(self) -> None: ...
    def check_write_progress(self) -> None: ...
    def retire(self) -> None: ...
    def stop(self, waited: float) -> None: ...
    def abort(self) -> None: ...


class Site:
    """Timeouts count ticks, not seconds. That spares a timer per request, and time in which the app
    blocked the loop is not held against a client whose bytes were waiting all along."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        settings: Settings,
        app: App,
        state: dict[str, Any],
        meter: Meter,
    ) -> None:
        self.loop = loop
        self.settings = settings
        self.state = state
        self.meter = meter
        self.scheduler: Scheduler[Exchange] = Scheduler(loop, app, meter)
        self.connections: set[OpenConnection] = set()
        self.blocked_writers: set[OpenConnection] = set()
        self.note_request: Callable[[bytes, bytes], None] = meter.note_request
        self.durations: defaultdict[int, list[float]] = defaultdict(list)
        """How long each finished response took, by status. The site's owner empties this."""
        self.on_response: Callable[[Exchange], None] | None = None
        self.on_idle: Callable[[OpenConnection], bool] | None = None
        """While set, this gets each plain HTTP/1 connection between two requests, and says if it moved."""
        self.draining = False
        """Once set, a connection that cannot move is told with a response to go elsewhere."""
        self.can_move = True
        """False while no other worker would take a connection."""
        self.stopping = False
        self.response_rules = ResponseRules(settings.header)
        self.response_rules.update_date()
        self.ticks = 0
        self.keep_alive_ticks = in_ticks(settings.timeout_keep_alive)
        self.header_ticks = in_ticks(settings.header_timeout)
        self.body_ticks = in_ticks(settings.body_timeout)
        self.send_ticks = in_ticks(settings.send_timeout)
        self.orphan_ticks = in_ticks(5)

    def tick(self) -> None:
        self.ticks = now = self.ticks + 1
        self.response_rules.update_date()
        # Checking deadlines visits every connection, so it is done less often when there are thousands.
        if now % (1 + len(self.connections) // 2500) == 0:
            for connection in [each for each in self.connections if each.deadline <= now]:
                connection.expire()
        for connection in list(self.blocked_writers):
            connection.check_write_progress()
