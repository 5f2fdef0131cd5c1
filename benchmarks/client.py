"""A lean HTTP client for apps that answer with their worker's pid. It never retries."""

import asyncio
import gc
import random
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import closing
from typing import Any

import httptools
import uvloop

from benchmarks.processes import HOST

TIMEOUT_SECONDS = 10
REQUEST = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 12\r\n\r\n" + b'{"order": 7}'


def drive[T](clients: Coroutine[Any, Any, T]) -> T:
    """Run clients with the garbage collector off: its pauses would count as the server's latency."""
    gc.disable()
    try:
        return uvloop.run(clients)
    finally:
        gc.enable()


async def random_arrivals(rate: float, seed: int) -> AsyncIterator[float]:
    """Yields, as each request falls due, the moment that it did. Latency counts from then, so that a client
    that is kept waiting cannot hide it."""
    chance, due = random.Random(seed), time.perf_counter()
    while True:
        due += chance.expovariate(rate)
        while (wait := due - time.perf_counter()) > 0:
            await asyncio.sleep(wait)
        yield due


class Connection(asyncio.Protocol):
    """One request at a time. Every failure, a wrong answer included, is an OSError."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[int] | None = None
        self._body = b""

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    async def ask_pid(self, path: bytes = b"/pid", patience: float = TIMEOUT_SECONDS) -> int:
        if not self.is_open:
            raise ConnectionError("closed before the request")
        self._answer, self._body = self._loop.create_future(), b""
        self._transport.write(REQUEST % path)
        deadline = self._loop.call_later(patience, self._fail, "no answer in time")
        try:
            return await self._answer
        finally:
            deadline.cancel()

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self._fail("connection reset" if error else "closed without an answer")

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._fail("malformed response")

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) != 200:
            self._fail(f"status {status}")
        elif not self._body.isdigit():
            self._fail("wrong body")
        elif self._answer and not self._answer.done():
            self._answer.set_result(int(self._body))
        if not self._parser.should_keep_alive():
            self.close()

    def _fail(self, reason: str) -> None:
        self.close()
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionError(reason))


async def connect(port: int) -> Connection:
    async with asyncio.timeout(TIMEOUT_SECONDS):
        _, connection = await asyncio.get_running_loop().create_connection(Connection, HOST, port)
    return connection


async def ask_on_new_connection(port: int, path: bytes = b"/pid") -> int:
    with closing(await connect(port)) as connection:
        return await connection.ask_pid(path)


async def ask_on_new_pool(port: int, size: int, requests_each: int = 1) -> list[int]:
    """Open a pool in one burst and hold it until all is answered. Return the pid of every answer."""
    pool: list[Connection] = []

    async def use_one() -> list[int]:
        pool.append(connection := await connect(port))
        return [await connection.ask_pid() for _ in range(requests_each)]

    try:
        return [pid for pids in await asyncio.gather(*(use_one() for _ in range(size))) for pid in pids]
    finally:
        for connection in pool:
            connection.close()
