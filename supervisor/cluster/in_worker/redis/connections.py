"""Connections to Redis, without the client's retries, which would repeat a write of unknown outcome."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import ConnectionPool
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

FAILURES = (RedisError, OSError)

_TICK = 0.25
_SILENCE = 2


def make_pool(url: str) -> Any:
    return ConnectionPool.from_url(
        url, protocol=2, retry=Retry(NoBackoff(), 0), socket_timeout=None, socket_connect_timeout=None
    )


@asynccontextmanager
async def patience(extra: float = 0) -> AsyncIterator[Callable[[], None]]:
    """Raise TimeoutError once Redis has been silent too long. Yields what to call on each sign of life.

    Counts ticks, not time, so that Redis is not blamed for a blocked event loop.
    """
    loop = asyncio.get_running_loop()
    silence = 0.0
    timer: asyncio.TimerHandle

    def heard() -> None:
        nonlocal silence
        silence = 0

    def tick() -> None:
        nonlocal silence, timer
        silence += _TICK
        if silence >= _SILENCE + extra:
            timeout.reschedule(0)
        else:
            timer = loop.call_later(_TICK, tick)

    timer = loop.call_later(_TICK, tick)
    try:
        async with asyncio.timeout(None) as timeout:
            yield heard
    except TimeoutError:
        raise TimeoutError(f"no answer in {_SILENCE + extra:g} s") from None
    finally:
        timer.cancel()
