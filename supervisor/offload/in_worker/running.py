"""Runs one offloaded job in a pool process."""

import asyncio
import fcntl
import os
import signal
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from supervisor.offload.in_worker.job_link import JobLink, LinkClosed
from supervisor.offload.in_worker.jobs import Call, RequestJob
from supervisor.protocols.asgi import App, ClientDisconnected, Message
from supervisor.system.asyncio_internals import set_running_loop


class Abandoned(BaseException):
    """Raised inside a function whose caller has gone. `except Exception` does not catch it."""


class FunctionRunner:
    """A function runs on the loop's own thread, so that this process takes no other job meanwhile."""

    def __init__(self) -> None:
        self._running: JobLink | None = None
        self._pid = os.getpid()
        signal.signal(signal.SIGIO, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        if self._running and self._running.peer_has_left():
            self._running = None
            raise Abandoned

    def run(self, call: Call, link: JobLink) -> Any:
        function, arguments, keywords = call
        loop = asyncio.get_running_loop()
        # The kernel signals this process when the caller closes the link.
        fcntl.fcntl(link.descriptor, fcntl.F_SETOWN, self._pid)
        fcntl.fcntl(link.descriptor, fcntl.F_SETFL, os.O_ASYNC)
        # No loop seems to run meanwhile, so that the function may call asyncio.run() or Django's ORM.
        set_running_loop(None)
        try:
            self._running = link
            self._interrupt()
            return function(*arguments, **keywords)
        finally:
            self._running = None
            set_running_loop(loop)
            fcntl.fcntl(link.descriptor, fcntl.F_SETFL, 0)


async def unless_abandoned(work: Awaitable[Any], link: JobLink) -> Any:
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task

    def cancel() -> None:
        loop.remove_reader(link.descriptor)
        task.cancel()

    loop.add_reader(link.descriptor, cancel)  # The caller sends nothing more, so readable means closed.
    try:
        return await work
    finally:
        loop.remove_reader(link.descriptor)


class RelayedRequest:
    def __init__(self, request: RequestJob, link: JobLink) -> None:
        self._link = link
        self._next: Message | None = request.first_message
        self._receiving = asyncio.Lock()
        self._sending = asyncio.Lock()

    async def run(self, app: App, scope: dict[str, Any]) -> None:
        await app(scope, self._receive, self._send)

    async def _receive(self) -> Message:
        async with self._receiving:
            message, self._next = self._next, None
            if message is None:
                message = {"type": "http.disconnect"}
                with suppress(LinkClosed):
                    message = await self._link.receive()
            if message["type"] == "http.disconnect":
                self._next = message
            return message

    async def _send(self, message: Message) -> None:
        # Apps may give any iterable and any buffer, which pickle would refuse.
        message = dict(message)
        if message.get("headers"):
            message["headers"] = [tuple(header) for header in message["headers"]]
        if isinstance(message.get("body"), memoryview):
            message["body"] = bytes(message["body"])
        async with self._sending:
            try:
                await self._link.send(message)
            except LinkClosed:
                raise ClientDisconnected("the client has disconnected") from None
