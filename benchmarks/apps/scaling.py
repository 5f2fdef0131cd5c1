"""Gives the master work: /fill?N stores N keys, /subscribe adds a subscriber, /work uses both."""

import asyncio

from benchmarks.apps.plain import hello
from supervisor import cluster

BATCH = 1000
REQUESTS_PER_MESSAGE = 10

_subscribers = set()


async def fill(count: int) -> None:
    for start in range(0, count, BATCH):
        await cluster.state.set_many(
            {f"key:{number}": bytes(100) for number in range(start, start + BATCH)}, ttl=3600
        )


async def listen(subscribed: asyncio.Event) -> None:
    async with cluster.subscribe("news") as messages:
        subscribed.set()
        async for _ in messages:
            pass


async def app(scope, receive, send):
    match scope.get("path"):
        case "/fill":
            await fill(int(scope["query_string"]))
        case "/subscribe":
            _subscribers.add(asyncio.create_task(listen(subscribed := asyncio.Event())))
            await subscribed.wait()
        case "/work":
            if any(subscriber.done() for subscriber in _subscribers):
                raise RuntimeError("a subscriber has ended, so the master has less to do than it should")
            if await cluster.state.incr("requests") % REQUESTS_PER_MESSAGE == 0:
                await cluster.publish("news", bytes(100))
    await hello(scope, receive, send)
