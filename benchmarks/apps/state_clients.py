"""The same operations through supervisor.cluster and through redis.asyncio."""

import os
from contextlib import asynccontextmanager

import redis.asyncio

from supervisor import cluster

SOCKET_VARIABLE = "BENCHMARK_REDIS"
_SWAP = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('SET', KEYS[1], ARGV[2]) end"


class Ours:
    name = "supervisor"

    def __init__(self) -> None:
        state = cluster.state
        self.get, self.get_many, self.set, self.set_many = (
            state.get,
            state.get_many,
            state.set,
            state.set_many,
        )
        self.set_if_absent, self.compare_and_set = state.set_if_absent, state.compare_and_set
        self.incr, self.delete, self.scan = state.incr, state.delete, state.scan
        self.publish, self.lock = cluster.publish, cluster.lock

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_) -> None:
        pass

    @asynccontextmanager
    async def subscribed(self, topic: str):
        async with cluster.subscribe(topic) as messages:
            yield messages.__anext__


class Redis:
    name = "redis"

    def __init__(self) -> None:
        self._client = client = redis.asyncio.Redis(unix_socket_path=os.environ[SOCKET_VARIABLE])
        self.get, self.get_many, self.set_if_absent = client.get, client.mget, client.setnx
        self.incr, self.delete, self.publish, self.lock = (
            client.incr,
            client.delete,
            client.publish,
            client.lock,
        )
        self._swap = client.register_script(_SWAP)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_) -> None:
        await self._client.aclose()

    def set(self, key: str, value: bytes, ttl: int | None = None):
        return self._client.set(key, value, ex=ttl)

    def set_many(self, items: dict[str, bytes]):
        return self._client.mset(items)

    def compare_and_set(self, key: str, expected: bytes, new: bytes):
        return self._swap([key], [expected, new])

    def scan(self, prefix: str):
        return self._client.scan_iter(prefix + "*", count=1000)

    @asynccontextmanager
    async def subscribed(self, topic: str):
        async with self._client.pubsub() as subscription:
            await subscription.subscribe(topic)
            await (receive := subscription.listen().__anext__)()
            yield receive


async def _add_and_delete(client, key, value) -> None:
    await client.set_if_absent(absent := key() + "!", value)
    await client.delete(absent)


async def _lock(client, key, value) -> None:
    async with client.lock("lock"):
        pass


async def _list(client, key, value) -> None:
    async for _ in client.scan(key()[:8]):
        pass


CLIENTS = {each.name: each for each in (Ours, Redis)}
OPERATIONS = {
    "get": lambda client, key, value: client.get(key()),
    "set": lambda client, key, value: client.set(key(), value),
    "compare_and_set": lambda client, key, value: client.compare_and_set(key(), value, value),
    "set with a ttl": lambda client, key, value: client.set(key(), value, ttl=600),
    "set_if_absent, then delete": _add_and_delete,
    "get_many of 3": lambda client, key, value: client.get_many([key(), key(), key()]),
    "set_many of 3": lambda client, key, value: client.set_many({key(): value, key(): value, key(): value}),
    "publish to a subscriber": lambda client, key, value: client.publish("ignored", value),
    "ask": lambda client, key, value: cluster.ask(cluster.worker.slot, "echo", value),
    "incr": lambda client, key, value: client.incr("counter"),
    "lock and release": _lock,
    "list a prefix": _list,
}
