"""Answers the same requests as the master does, with the same replies and events."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from supervisor.cluster import messages as wire
from supervisor.cluster.in_worker.loops import BACKEND_TASK
from supervisor.cluster.in_worker.redis.connections import make_pool
from supervisor.cluster.in_worker.redis.leases import Leases
from supervisor.cluster.in_worker.redis.operations import RedisValues
from supervisor.cluster.in_worker.redis.pipeline import Pipeline, RedisIsFull
from supervisor.cluster.in_worker.redis.subscriber import Subscriber
from supervisor.cluster.redis_config import without_secrets

_FAILURE_NOTE_SECONDS = 86400
_EVICTION_ROUNDS = 64

_log = logging.getLogger("supervisor.cluster")


class RedisBackend:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        config: wire.RedisConfig,
        worker_id: str,
        emit: Callable[[wire.ClusterMessage], None],
    ) -> None:
        self.backlog = 0
        self._loop = loop
        self._emit = emit
        self._tasks: set[asyncio.Task[None]] = set()
        self._pool = make_pool(config.url)
        self._address = without_secrets(config.url)
        self._pipelines: list[Pipeline] = []
        self.pipeline = self.new_pipeline()
        self._subscriber = Subscriber(self._pool, self._address)
        self.key_prefix = f"{{{config.namespace}}}:"
        # Channels, unlike keys, are shared by all of a server's databases.
        self._channel_prefix = f"{self.key_prefix}{self._pool.connection_kwargs.get('db', 0)}:"
        prefixes = self.key_prefix, f"{self._channel_prefix}wake:"
        self.leases = Leases(self.pipeline, self._subscriber, emit, *prefixes, worker_id, config.lease)
        self._values = values = RedisValues(self.pipeline, self.key_prefix)
        self.handlers: dict[type, Callable[[Any], Awaitable[object]]] = {
            wire.Get: values.get,
            wire.GetMany: values.get_many,
            wire.Put: values.put,
            wire.Swap: values.swap,
            wire.Incr: values.incr,
            wire.Delete: values.delete,
            wire.ListKeys: values.list_keys,
            wire.ReadNote: self._read_note,
            wire.WriteNote: self._write_note,
            wire.Acquire: self.leases.acquire,
            wire.Subscribe: self._subscribe,
            wire.Abandon: self._abandon,
            wire.Publish: self._publish,
        }

    def new_pipeline(self) -> Pipeline:
        self._pipelines.append(Pipeline(self._pool, self._address))
        return self._pipelines[-1]

    def send(self, request: wire.ClusterMessage, size: int = 0) -> None:
        self.backlog += size
        # Tasks start in order, and each queues its command before it first waits. The empty context keeps
        # long-lived tasks from holding on to the variables of whichever request started them.
        task = self._loop.create_task(
            self._answer(request, size), name=BACKEND_TASK, context=contextvars.Context()
        )
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Finish what has been sent, which includes giving up locks."""
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.leases.close()
        await self._subscriber.close()
        for pipeline in self._pipelines:
            await pipeline.finish()
        await self._pool.disconnect()

    async def _answer(self, request: wire.ClusterMessage, size: int) -> None:
        try:
            self._emit(wire.Done(request.id, await self._perform(request)))
        except wire.StoreError as rejection:
            self._emit(wire.Refused(request.id, rejection.reason, str(rejection)))
        except Exception as error:
            _log.exception("Internal error while handling a %s request", type(request).__name__)
            self._emit(wire.Refused(request.id, "unknown", f"the request to Redis failed: {error!r}"))
        finally:
            self.backlog -= size

    async def _perform(self, request: wire.ClusterMessage) -> object:
        handler = self.handlers[type(request)]
        for _ in range(_EVICTION_ROUNDS):
            try:
                return await handler(request)
            except RedisIsFull:
                if not await self._values.evict():
                    raise
        return await handler(request)

    async def _read_note(self, request: wire.ReadNote) -> str | None:
        note: bytes | None = await self.pipeline.call("GET", f"{self.key_prefix}once:{request.name}")
        return None if note is None else note.decode(errors="replace")

    async def _write_note(self, request: wire.WriteNote) -> None:
        expiry = ("EX", _FAILURE_NOTE_SECONDS) if request.failure else ()
        await self.pipeline.call("SET", f"{self.key_prefix}once:{request.name}", request.failure, *expiry)

    def _subscribe(self, request: wire.Subscribe) -> Awaitable[None]:
        return self._subscriber.subscribe(request.id, self._channel_prefix + request.topic, self._emit)

    def _abandon(self, request: wire.Abandon) -> Awaitable[None]:
        self._subscriber.unsubscribe(request.registration)
        return self.leases.abandon(request.registration)

    def _publish(self, request: wire.Publish) -> Awaitable[int]:
        return self.pipeline.call("PUBLISH", self._channel_prefix + request.topic, request.payload)
