"""Crossing between event loops: test clients and sync-to-async bridges run the app on loops of their own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from supervisor.system.asyncio_internals import running_loop

BACKEND_TASK = "supervisor cluster"
"""The name of each task of the Redis back end, which must outlive the app's to give up their locks."""


def run_on(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: object) -> None:
    """Call now if `loop` is the running one, or else soon, unless it has closed."""
    if running_loop() is loop:
        function(*arguments)
    else:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(function, *arguments)


def resolve(future: asyncio.Future[Any], result: object = None) -> None:
    if not future.done():
        future.set_result(result)


def fail(future: asyncio.Future[Any], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
        future.exception()  # Nobody need be waiting: that is no cause for asyncio to log it.


class Latch:
    """A flag that is set once, and that any loop can wait for."""

    def __init__(self) -> None:
        self.is_set = False
        self._waiters: set[asyncio.Future[None]] = set()

    def set(self) -> None:
        self.is_set = True
        for waiter in tuple(self._waiters):
            run_on(waiter.get_loop(), resolve, waiter)

    async def wait(self) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            if not self.is_set:
                await waiter
        finally:
            self._waiters.discard(waiter)
