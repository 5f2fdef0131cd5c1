"""A worker's subscriptions, on one connection. When it breaks they all end, since messages may be missed."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

from supervisor.cluster.in_worker.loops import BACKEND_TASK, fail, resolve
from supervisor.cluster.in_worker.redis.connections import FAILURES, patience
from supervisor.cluster.messages import ClusterMessage, Delivery, Ended, StoreError

_PING_INTERVAL = 1.0
_MESSAGES_PER_TURN = 100

_Listener = Callable[[ClusterMessage], None]


class Subscriber:
    def __init__(self, pool: Any, address: str) -> None:
        self._pool = pool
        self._address = address
        self._channels: dict[int, bytes] = {}
        # A listener is None until Redis confirms the subscription.
        self._listeners: dict[bytes, dict[int, _Listener | None]] = {}
        self._unconfirmed: deque[tuple[int, _Listener, asyncio.Future[None]]] = deque()
        self._commands: asyncio.Queue[tuple[str | bytes, ...]] = asyncio.Queue()
        self._session: asyncio.Task[None] | None = None

    def subscribe(self, registration: int, channel: str, listener: _Listener) -> asyncio.Future[None]:
        name = self._channels[registration] = channel.encode()
        self._listeners.setdefault(name, {})[registration] = None
        confirmed = asyncio.get_running_loop().create_future()
        self._unconfirmed.append((registration, listener, confirmed))
        self._commands.put_nowait(("SUBSCRIBE", name))
        if self._session is None:
            self._session = asyncio.create_task(self._run(), name=BACKEND_TASK)
        return confirmed

    def unsubscribe(self, registration: int) -> None:
        if name := self._channels.pop(registration, None):
            del self._listeners[name][registration]
            if not self._listeners[name]:
                del self._listeners[name]
                self._commands.put_nowait(("UNSUBSCRIBE", name))

    async def close(self) -> None:
        if session := self._session:
            session.cancel()
            await asyncio.wait([session])

    async def _run(self) -> None:
        connection = self._pool.make_connection()
        cause: BaseException | str = "closed"
        try:
            async with patience():
                await connection.connect()
            async with patience(_PING_INTERVAL) as heard, asyncio.TaskGroup() as group:
                group.create_task(self._write(connection), name=BACKEND_TASK)
                await self._read(connection, heard)
        except* FAILURES as errors:
            cause = errors.exceptions[0]
        finally:
            self._end_all(f"the connection to Redis at {self._address} failed: {cause}")
            await connection.disconnect(nowait=True)

    async def _write(self, connection: Any) -> None:
        while True:
            try:
                async with asyncio.timeout(_PING_INTERVAL):
                    command = await self._commands.get()
            except TimeoutError:
                command = ("PING",)
            # The client would connect again by itself, with no subscriptions and no word of it.
            if not connection.is_connected:
                raise ConnectionError("closed by the server")
            await connection.send_command(*command)

    async def _read(self, connection: Any, heard: Callable[[], None]) -> None:
        for count in itertools.count(1):
            reply = await connection.read_response()
            heard()
            if reply[0] == b"message":
                for registration, deliver in tuple(self._listeners.get(reply[1], {}).items()):
                    if deliver:
                        deliver(Delivery(registration, reply[2]))
            elif reply[0] == b"subscribe":
                registration, listener, confirmed = self._unconfirmed.popleft()
                if registration in self._channels:
                    self._listeners[reply[1]][registration] = listener
                resolve(confirmed)
            # Buffered replies never yield, and subscribers need a turn before their queues overflow.
            if count % _MESSAGES_PER_TURN == 0:
                await asyncio.sleep(0)

    def _end_all(self, text: str) -> None:
        listeners, self._listeners, self._channels = self._listeners, {}, {}
        self._commands = asyncio.Queue()
        self._session = None
        while self._unconfirmed:
            fail(self._unconfirmed.popleft()[2], StoreError("unavailable", text))
        for of_channel in listeners.values():
            for registration, listener in of_channel.items():
                if listener:
                    listener(Ended(registration, "unavailable", text))
