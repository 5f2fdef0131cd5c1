"""`cluster.publish` and `cluster.subscribe`."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from supervisor.cluster.errors import BY_REASON, SubscriberOverflow
from supervisor.cluster.in_worker.arguments import checked_integer, checked_name
from supervisor.cluster.in_worker.codec import decode, encode
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.messages import Delivery, Ended, Publish, Subscribe, next_id
from supervisor.protocols.waiters import Waiters

DEFAULT_BUFFER = 10_000
_BUFFER_SIZE = 16 * 1024**2

_feeds: dict[tuple[Link, asyncio.AbstractEventLoop, str], _Feed] = {}


class _Feed:
    """All of a loop's subscribers to a topic share one, so that each message crosses the channel once."""

    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop, topic: str) -> None:
        self.subscriptions: dict[Subscription, None] = {}
        self._link = link
        self._key = (link, loop, topic)
        self._id = next_id()
        self.opened = link.register(Subscribe(self._id, topic), self._on_event)
        _feeds[self._key] = self

    def remove(self, subscription: Subscription) -> None:
        del self.subscriptions[subscription]
        if not self.subscriptions:
            del _feeds[self._key]
            self._link.abandon(self._id)

    def _on_event(self, event: Delivery | Ended) -> None:
        for subscription in tuple(self.subscriptions):
            if isinstance(event, Delivery):
                subscription._receive(event.payload)
            else:
                subscription._end(BY_REASON[event.reason](event.text))


class Subscription:
    """Yields each message that is published while its block is open."""

    def __init__(self, topic: str, buffer: int, decode: Callable[[bytes], Any]) -> None:
        self._topic = topic
        self._capacity = checked_integer(buffer, "buffer", 1)
        self._decode = decode
        self._queue: deque[bytes] = deque()
        self._size = 0
        self._feed: _Feed | None = None
        self._ending: Exception | None = None
        self._readers = Waiters()

    async def __aenter__(self) -> Self:
        if self._feed or self._ending:
            raise RuntimeError("a subscription can be entered only once: call subscribe() again")
        key = (current_link(), asyncio.get_running_loop(), self._topic)
        self._feed = feed = _feeds.get(key) or _Feed(*key)
        feed.subscriptions[self] = None
        try:
            await asyncio.shield(feed.opened)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._queue.clear()
        self._end(StopAsyncIteration())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not self._queue:
            if self._ending:
                raise self._ending
            if not self._feed:
                raise RuntimeError("use `async with cluster.subscribe(topic) as messages` before iterating")
            await self._readers.wait(asyncio.get_running_loop())
        payload = self._queue.popleft()
        self._size -= len(payload)
        return self._decode(payload)

    def _receive(self, payload: bytes) -> None:
        self._size += len(payload)
        if len(self._queue) >= self._capacity or self._size > _BUFFER_SIZE:
            limits = f"{self._capacity} messages or {_BUFFER_SIZE} bytes"
            self._end(SubscriberOverflow(f"this subscriber fell more than {limits} behind"))
        else:
            self._queue.append(payload)
            self._readers.wake()

    def _end(self, ending: Exception) -> None:
        self._ending = ending
        feed, self._feed = self._feed, None
        if feed:
            feed.remove(self)
        self._readers.wake()


def send(link: Link, topic: str, payload: bytes) -> asyncio.Future[int]:
    return link.call(Publish(next_id(), topic, payload), len(payload))


def publish_on(link: Link, topic: str, message: object, as_type: Any = None) -> asyncio.Future[int]:
    return send(link, "topic:" + checked_name(topic, "topic"), encode(message, as_type))


async def publish(topic: str, message: object, *, type: Any = None) -> None:
    """Send to the topic's present subscribers, in every worker. It never waits for them."""
    await publish_on(current_link(), topic, message, type)


def subscribe(topic: str, *, type: Any = None, buffer: int = DEFAULT_BUFFER) -> Subscription:
    """A subscriber that falls `buffer` messages behind gets those, and then SubscriberOverflow."""
    return Subscription("topic:" + checked_name(topic, "topic"), buffer, lambda data: decode(data, type))
