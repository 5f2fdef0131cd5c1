"""Sends a worker's commands over one connection, in order and in batches."""

import asyncio
import logging
from collections import deque
from typing import Any

from redis.exceptions import MasterDownError, OutOfMemoryError, ReadOnlyError, ResponseError

from supervisor.cluster.in_worker.loops import BACKEND_TASK, fail, resolve
from supervisor.cluster.in_worker.redis.connections import FAILURES, patience
from supervisor.cluster.messages import Reason, StoreError

_BATCH_COMMANDS = 256

_log = logging.getLogger("supervisor.cluster")

Argument = bytes | str | int
_Call = tuple[tuple[Argument, ...], asyncio.Future[Any]]


class RedisIsFull(StoreError):
    """The command did nothing, so it is safe to repeat."""


class Pipeline:
    def __init__(self, pool: Any, address: str) -> None:
        self._pool = pool
        self._address = address
        self._queue: deque[_Call] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._is_down = False
        self._policy_is_checked = False

    def call(self, *command: Argument) -> asyncio.Future[Any]:
        """The future gives the reply or raises StoreError."""
        future = asyncio.get_running_loop().create_future()
        self._queue.append((command, future))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all(), name=BACKEND_TASK)
        return future

    def run(self, script: str, keys: list[str], *arguments: Argument) -> asyncio.Future[Any]:
        # EVALSHA would need a second try after each restart of Redis, out of order.
        return self.call("EVAL", script, len(keys), *keys, *arguments)

    async def finish(self) -> None:
        if self._sender:
            await self._sender

    async def _send_all(self) -> None:
        while self._queue:
            sent: deque[_Call] = deque()
            try:
                await self._send_batch(sent)
            except FAILURES as error:
                if not self._is_down:
                    _log.warning("Redis at %s is unavailable: %s", self._address, error)
                self._is_down = True
                self._fail_all(sent, "unknown", f"gave no reply, so the outcome is unknown: {error}")
                self._fail_all(self._queue, "unavailable", f"is unavailable: {error}")
            else:
                if self._is_down:
                    _log.info("Redis at %s is available again", self._address)
                self._is_down = False

    async def _send_batch(self, sent: deque[_Call]) -> None:
        async with patience() as heard:
            # The pool replaces a connection that was closed while idle, before anything is sent on it.
            connection = await self._pool.get_connection()
            is_reusable = False
            try:
                if not self._policy_is_checked:
                    await self._check_eviction_policy(connection)
                while self._queue and len(sent) < _BATCH_COMMANDS:
                    sent.append(self._queue.popleft())
                for piece in connection.pack_commands([command for command, _ in sent]):
                    await connection.send_packed_command([piece])
                    heard()
                is_replica = False
                while sent:
                    try:
                        resolve(sent[0][1], await connection.read_response())
                    except ResponseError as error:
                        fail(sent[0][1], self._rejection(error))
                        is_replica |= _is_from_replica(error)
                    sent.popleft()
                    heard()
                # After a failover, a new connection finds the new primary.
                is_reusable = not is_replica
            finally:
                if not is_reusable:
                    await connection.disconnect(nowait=True)
                await self._pool.release(connection)

    async def _check_eviction_policy(self, connection: Any) -> None:
        await connection.send_command("INFO", "memory")
        try:
            info = await connection.read_response()
        except ResponseError:  # Not every account may ask.
            info = b""
        self._policy_is_checked = True
        if b"maxmemory_policy:" in info and not (b":noeviction" in info or b"\nmaxmemory:0\r" in info):
            _log.warning(
                "Redis at %s may evict state and locks: set maxmemory-policy noeviction", self._address
            )

    def _rejection(self, error: ResponseError) -> StoreError:
        text = str(error)
        if isinstance(error, OutOfMemoryError) or "OOM command" in text:
            return RedisIsFull(
                "full", f"Redis at {self._address} is full: raise its maxmemory, or keep fewer keys"
            )
        is_wrong_type = any(sign in text for sign in ("WRONGTYPE", "not an integer", "would overflow"))
        return StoreError(
            "type" if is_wrong_type else "unavailable", f"Redis at {self._address} refused: {text}"
        )

    def _fail_all(self, calls: deque[_Call], reason: Reason, text: str) -> None:
        while calls:
            fail(calls.popleft()[1], StoreError(reason, f"Redis at {self._address} {text}"))


def _is_from_replica(error: ResponseError) -> bool:
    # Before version 7, Redis wraps an error that a script meets in one of its own.
    is_wrapped = any(code in str(error) for code in ("-READONLY ", "-MASTERDOWN "))
    return is_wrapped or isinstance(error, ReadOnlyError | MasterDownError)
