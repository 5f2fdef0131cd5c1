"""Runs the measurements of benchmarks.state inside a worker. A POST's body names one and its arguments."""

import asyncio
import itertools
import json
import os
import random
import time
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.apps import roster
from benchmarks.apps.state_clients import CLIENTS, OPERATIONS
from supervisor import cluster

BATCH = 1000
MILLION = 1_000_000


def key_of(number: int) -> str:
    # Scattered, as session ids are: keys in order would flatter an ordered store.
    return f"key:{number * 2654435761 % 2**32:08x}"


async def rate(operation, tasks: int, seconds: float) -> float:
    """Calls a second."""
    count = 0
    started = time.perf_counter()

    async def repeat() -> None:
        nonlocal count
        while time.perf_counter() - started < seconds:
            for _ in range(10):
                await operation()
            count += 10

    await asyncio.gather(*(repeat() for _ in range(tasks)))
    return count / (time.perf_counter() - started)


async def increments(client, tasks: int, seconds: float) -> float:
    increment = partial(client.incr, "counter")
    await rate(increment, tasks, 0.05)
    return await rate(increment, tasks, seconds)


async def latency(client, name: str, size: int, population: int, seconds: float) -> float:
    """Microseconds a call. With a population, each call goes to a random one of its keys."""
    value = os.urandom(size)
    keys = [key_of(random.randrange(population)) for _ in range(50_000)] if population else ["a", "b", "c"]
    if not population:
        await client.set_many(dict.fromkeys(keys, value))
    operation, next_key = OPERATIONS[name], itertools.cycle(keys).__next__
    async with client.subscribed("ignored") as receive:

        async def discard() -> None:
            while True:
                await receive()

        discarding = asyncio.create_task(discard())
        try:
            return 1e6 / await rate(lambda: operation(client, next_key, value), 1, seconds)
        finally:
            discarding.cancel()


async def fill(client) -> float:
    started = time.perf_counter()
    for start in range(0, MILLION, BATCH):
        await client.set_many({key_of(number): bytes(100) for number in range(start, start + BATCH)})
    return time.perf_counter() - started


async def list_all(client) -> float:
    started = time.perf_counter()
    count = sum([1 async for _ in client.scan("key:")])
    assert count >= MILLION, count
    return time.perf_counter() - started


async def expire_together(client, seconds: float) -> float:
    """Give every key the same deadline. Returns the seconds that are left of it."""
    deadline = time.monotonic() + seconds
    for start in range(0, MILLION, BATCH):
        items = {key_of(number): bytes(100) for number in range(start, start + BATCH)}
        await client.set_many(items, ttl=max(deadline - time.monotonic(), 0.001))
    return max(deadline - time.monotonic(), 0)


async def listen(order: list) -> float:
    """Returns the time at which this worker's subscribers had every message."""
    name, subscribers, messages = order

    async def take_all(receive) -> None:
        for _ in range(messages):
            await receive()

    async with CLIENTS[name]() as client, AsyncExitStack() as stack:
        receivers = [await stack.enter_async_context(client.subscribed("news")) for _ in range(subscribers)]
        await cluster.publish("listening", None)
        await asyncio.gather(*map(take_all, receivers))
        return time.monotonic()


async def broadcast(client, workers: int, subscribers: int, publishers: int, messages: int) -> float:
    """Deliveries a second, to `subscribers` in each worker."""

    async def publish_share() -> None:
        for _ in range(messages // publishers):
            await client.publish("news", bytes(100))

    await rate(lambda: client.publish("warm-up", b""), publishers, 0.02)
    async with cluster.subscribe("listening") as signs:
        order = [client.name, subscribers, messages]
        ends = asyncio.gather(*(cluster.ask(slot, "listen", order, timeout=60) for slot in range(workers)))
        for _ in range(workers):
            await anext(signs)
    started = time.monotonic()
    await asyncio.gather(*(publish_share() for _ in range(publishers)))
    return workers * subscribers * messages / (max(await ends) - started)


MEASUREMENTS = {
    each.__name__: each for each in (increments, latency, fill, list_all, expire_together, broadcast)
}


async def app(scope, receive, send) -> None:
    if scope["type"] == "lifespan":
        async with cluster.answer("listen", listen), cluster.answer("echo", lambda message: message):
            await roster.lifespan(receive, send)
        return
    measurement, name, *arguments = json.loads((await receive())["body"])
    async with CLIENTS[name]() as client:
        result = await MEASUREMENTS[measurement](client, *arguments)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(result).encode()})
