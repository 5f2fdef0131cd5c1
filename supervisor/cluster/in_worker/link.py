"""A process's connection to its back end: matches replies to requests and events to registrations."""

import asyncio
import os
import threading
from asyncio import get_running_loop
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from supervisor.cluster import messages as wire
from supervisor.cluster.errors import BY_REASON, LimitExceeded, OutcomeUnknown, Unavailable
from supervisor.cluster.in_worker.loops import Latch, fail, resolve, run_on
from supervisor.cluster.messages import Done, next_id
from supervisor.ipc.channel import Channel
from supervisor.ipc.messages import WORKER_ROLE

if TYPE_CHECKING:
    from supervisor.cluster.in_worker.redis.backend import RedisBackend

_MAX_PENDING = 100_000
_MAX_BACKLOG = 64 * 1024**2
_REPLY_TIMEOUT = 10

Listener = Callable[[Any], None]


class Link:
    """Lives on one loop, and takes calls from any."""

    def __init__(self, loop: asyncio.AbstractEventLoop, channel: Channel) -> None:
        self.loop = loop
        self.thread = threading.get_ident()
        self.role, self.slot, self.release = WORKER_ROLE, 0, 0
        self.ready_path: str | None = None
        self.worker_id = f"{os.uname().nodename}:{os.getpid()}:{os.urandom(4).hex()}"
        self.serving = Latch()
        self.draining = Latch()
        self.closed = False
        self.companions: dict[type, Any] = {}
        """What other features keep for as long as this link lasts, by its type."""
        self.redis: RedisBackend | None = None
        self._backend: Channel | RedisBackend = channel
        self._channel = channel
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._listeners: dict[int, tuple[asyncio.AbstractEventLoop, Listener]] = {}
        self._ids_by_second: deque[int] = deque(maxlen=_REPLY_TIMEOUT + 1)
        self._watchdog = loop.call_later(1, self._fail_overdue)
        channel.listen(wire.ClusterReply, self.handle)

    def is_trial(self, path: str) -> bool:
        """Whether a request is the worker's own --ready-path check, which comes before any client's."""
        return not self.serving.is_set and self.ready_path is not None and path.endswith(self.ready_path)

    def use_redis(self, config: wire.RedisConfig) -> None:
        from supervisor.cluster.in_worker.redis.backend import RedisBackend

        self._backend = self.redis = RedisBackend(self.loop, config, self.worker_id, self.handle)

    def call(self, request: wire.ClusterMessage, size: int = 0) -> asyncio.Future[Any]:
        """Send at once, so that requests keep the order of the calls. Give the `size` of any values."""
        # Abandon is never refused, or a busy process would keep its locks. The registrations bound it.
        if len(self._pending) >= _MAX_PENDING and type(request) is not wire.Abandon:
            raise LimitExceeded(f"{_MAX_PENDING} cluster calls are already waiting in this process")
        if size and self._backend.backlog > _MAX_BACKLOG:
            raise LimitExceeded(f"more than {_MAX_BACKLOG} bytes of values are already waiting to be sent")
        loop = get_running_loop()
        future = self._pending[request.id] = loop.create_future()
        if self.closed:
            self._fail(request.id, Unavailable("the connection to the shared state has closed"))
        elif loop is not self.loop:
            run_on(self.loop, self._backend.send, request, size)
        elif len(self._pending) == 1 and not self.redis:
            # The master starts on the first request while any others gather into a batch.
            self._channel.send_now(request)
        else:
            self._backend.send(request, size)
        return future

    def call_master(self, request: wire.ClusterMessage) -> asyncio.Future[Any]:
        """For what stays in the master even with Redis. Sent at once: the caller may go on to block."""
        future = self._pending[request.id] = get_running_loop().create_future()
        if self.closed:
            self._fail(request.id, Unavailable("the connection to the shared state has closed"))
        elif len(self._pending) > _MAX_PENDING or self._channel.backlog > _MAX_BACKLOG:
            self._fail(
                request.id, LimitExceeded("too many cluster calls are already waiting in this process")
            )
        else:
            run_on(self.loop, self._channel.send_now, request)
        return future

    def register(self, request: wire.Acquire | wire.Subscribe, listener: Listener) -> asyncio.Future[Any]:
        """Like `call`. The listener may hear of events before the caller resumes. Always `abandon` it."""
        if len(self._listeners) >= wire.MAX_REGISTRATIONS:
            raise LimitExceeded(f"this process already has {wire.MAX_REGISTRATIONS} locks and topics open")
        self._listeners[request.id] = (get_running_loop(), listener)
        try:
            return self.call(request)
        except LimitExceeded:
            del self._listeners[request.id]
            raise

    def abandon(self, registration: int) -> asyncio.Future[None]:
        self._listeners.pop(registration, None)
        return self.call(wire.Abandon(next_id(), registration))

    def handle(self, message: wire.ClusterMessage) -> None:
        if type(message) is Done:
            future = self._pending.pop(message.id, None)
            if future is None or future.done():
                return
            if future.get_loop() is self.loop:
                future.set_result(message.result)
            else:
                run_on(future.get_loop(), resolve, future, message.result)
        elif type(message) is wire.Refused:
            self._fail(message.id, BY_REASON[message.reason](message.text))
        elif type(message) is wire.TakesTraffic:
            self.serving.set()
        elif listening := self._listeners.get(message.id):
            run_on(*listening, message)

    def disconnect(self) -> None:
        """Fail all that waits or holds. For when the channel has closed."""
        self.closed = True
        self._watchdog.cancel()
        for request in tuple(self._pending):
            self._fail(request, OutcomeUnknown("the connection to the shared state closed before the reply"))
        for registration in tuple(self._listeners):
            self.handle(
                wire.Ended(registration, "unavailable", "the connection to the shared state has closed")
            )

    async def close(self) -> None:
        try:
            if self.redis:
                await self.redis.close()
        finally:
            self.disconnect()

    def _fail(self, request: int, error: Exception) -> None:
        if future := self._pending.pop(request, None):
            run_on(future.get_loop(), fail, future, error)

    def _fail_overdue(self) -> None:
        # This counts ticks and not time, since replies that came while this loop was blocked are not late.
        self._ids_by_second.append(next_id())
        if len(self._ids_by_second) > _REPLY_TIMEOUT:
            for request in tuple(self._pending):
                if request > self._ids_by_second[0]:
                    break
                self._fail(request, OutcomeUnknown(f"the shared state gave no reply in {_REPLY_TIMEOUT} s"))
        self._watchdog = self.loop.call_later(1, self._fail_overdue)
