"""The host's connection to the shared state. It runs on a thread of its own, and takes calls from any."""

import asyncio
import concurrent.futures
import socket
import threading
from typing import Any

from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.remote import connect
from supervisor.cluster.in_worker.state import SharedState
from supervisor.cluster.in_worker.threads import BlockingState, waited_for
from supervisor.cluster.in_worker.topics import publish_on


class Shared:
    def __init__(self, control: socket.socket) -> None:
        opened: concurrent.futures.Future[Link] = concurrent.futures.Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._hold(control, opened)], name="supervisor state", daemon=True
        )
        self._thread.start()
        self._link = opened.result()
        self.state = SharedState(lambda: self._link)
        self.blocking_state = BlockingState(self.state, lambda: self._link)
        self.blocking_publish = waited_for(self.publish, lambda: self._link)

    async def publish(self, topic: str, message: object, *, type: Any = None) -> None:
        await publish_on(self._link, topic, message, type)

    def close(self) -> None:
        self._link.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _hold(self, control: socket.socket, opened: concurrent.futures.Future[Link]) -> None:
        self._closing = asyncio.Event()
        try:
            async with connect(control) as link:
                opened.set_result(link)
                await self._closing.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)
