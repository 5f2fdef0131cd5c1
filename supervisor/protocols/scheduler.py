"""Runs the requests that one turn of the loop has read as a batch: all handlers, then all writes.

Writes in a row cost about half as much as writes between handlers, mostly because they wake the reader once.
A request that comes alone is never held.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from functools import partial
from time import monotonic
from typing import Protocol

from supervisor.protocols.asgi import App
from supervisor.system.log import logger

_LONGEST_HOLD = 0.002
_BURST_TIME = 0.001
_SENT_AT_ONCE = 3


class Meter(Protocol):
    """Told of the work that a site does."""

    def note_request(self, method: bytes, target: bytes, /) -> None: ...
    def requests_started(self, count: int) -> None: ...
    def requests_finished(self, count: int) -> None: ...
    def connection_closed(self) -> None: ...


class Runnable(Protocol):
    def run(self, app: App) -> Coroutine[None, None, None]: ...
    def flush_head(self) -> None: ...


class Writer(Protocol):
    transport: asyncio.Transport

    def flush(self) -> None: ...
    def end_response(self) -> None: ...


class Scheduler[Request: Runnable]:
    def __init__(self, loop: asyncio.AbstractEventLoop, app: App, meter: Meter) -> None:
        # Each request runs in a copy of this context.
        self._context = contextvars.copy_context()
        self.tasks: dict[Request, asyncio.Task[None]] = {}
        self.unstarted = 0
        self._loop = loop
        self._app = app
        self.meter = meter
        # An eager task that never waits spares the loop a callback.
        self._new_task = partial(asyncio.Task, loop=loop, eager_start=True)
        self._arrivals: list[Request] = []
        self._heads: list[Request] = []
        self._endings: list[Writer] = []
        self._writers: list[Writer] = []
        self._arrived_at = self._held_until = self._burst_ends = 0.0
        self._burst = 0

    @property
    def busy(self) -> bool:
        return bool(self.tasks or self._arrivals)

    def start_soon(self, exchange: Request) -> float:
        """Returns when the batch began to arrive."""
        if not self._arrivals:
            self._arrived_at = monotonic()
            self._loop.call_soon(self._start_arrivals, context=self._context)
        self._arrivals.append(exchange)
        return self._arrived_at

    def _start_arrivals(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        self.unstarted += len(arrivals)
        self.meter.requests_started(len(arrivals))
        loop, app, tasks = self._loop, self._app, self.tasks
        waiting_before = len(tasks)
        # Each request gets a real task, because timeouts, task groups and anyio need one.
        begin: Callable[..., asyncio.Task[None]] = (
            loop.create_task if loop.get_task_factory() else self._new_task
        )
        for exchange in arrivals:
            if not (task := begin(exchange.run(app))).done():
                tasks[exchange] = task
        self._flush()
        self.meter.requests_finished(len(arrivals) - (len(tasks) - waiting_before))

    def end_response(self, connection: Writer) -> None:
        """Call its `end_response`: now, or, if more requests are about to run, together with theirs."""
        endings = self._endings
        if not endings:
            if not self.unstarted:
                connection.end_response()
                return
            self._held_until = monotonic() + _LONGEST_HOLD
            self._loop.call_soon(self._flush)
        endings.append(connection)
        if not self.unstarted or monotonic() > self._held_until:
            self._flush()

    def _flush(self) -> None:
        endings, self._endings = self._endings, []
        for connection in endings:
            try:
                connection.end_response()
            except Exception:
                _give_up(connection)

    def is_quiet(self) -> bool:
        """Count a piece of a stream, and say whether it should leave at once. In a rapid run, a system
        call for each would cost more than making them."""
        if (now := monotonic()) > self._burst_ends:
            self._burst_ends = now + _BURST_TIME
            self._burst = 0
        self._burst += 1
        return self._burst <= _SENT_AT_ONCE

    def flush_soon(self, connection: Writer) -> None:
        if not self._writers:
            self._loop.call_soon(self._flush_writers)
        self._writers.append(connection)

    def _flush_writers(self) -> None:
        writers, self._writers = self._writers, []
        for connection in writers:
            try:
                connection.flush()
            except Exception:
                _give_up(connection)

    def flush_head_soon(self, exchange: Request) -> None:
        """A head waits to share a packet with its body, but only until the handler pauses."""
        if not self._heads:
            self._loop.call_soon(self._flush_heads)
        self._heads.append(exchange)

    def _flush_heads(self) -> None:
        heads, self._heads = self._heads, []
        for exchange in heads:
            exchange.flush_head()


def _give_up(connection: Writer) -> None:
    """An error in one connection must not cost the rest of its batch their output."""
    logger.exception("Internal error while writing to a client")
    connection.transport.abort()
