"""`throttle.RateLimit`."""

import hashlib
import ipaddress
import logging
import re
import time
from http import HTTPStatus
from typing import Literal

from supervisor.cluster.errors import LimitExceeded, StoreFull, Unavailable
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.messages import next_id
from supervisor.protocols.retry_later import App, Receive, Scope, Send, refuse
from supervisor.settings.formats import SECONDS_BY_UNIT
from supervisor.throttle.rate_limit.messages import Hit
from supervisor.throttle.tokens import KeyFunction, find_key

_RATE = re.compile(r"([0-9]{1,7}) *(?:/|per) *([0-9]{0,7}) *([a-z]+)")
_UNITS = {name: int(seconds) for name, seconds in SECONDS_BY_UNIT.items() if seconds >= 1}
_MAX_REQUESTS = 1_000_000
_MAX_PERIOD = 366 * 86400
_WARNING_INTERVAL = 10.0

_log = logging.getLogger("supervisor.throttle")


def client_address(scope: Scope) -> str:
    """The peer's IP address, or for IPv6 its /64 network, since one client can use all of that."""
    host: str = (scope.get("client") or [""])[0]
    if ":" not in host:
        return host
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or f"{ipaddress.IPv6Address(int(address) >> 64 << 64)}/64")


def share_rate_limits(link: Link, budget: int) -> None:
    """Teach the Redis back end, if the link has one, to count requests."""
    if redis := link.redis:
        from supervisor.throttle.rate_limit.in_worker.redis_rates import RedisRates

        redis.handlers[Hit] = RedisRates(redis.pipeline, redis.key_prefix, budget).hit


def _parse_rate(rate: str) -> tuple[int, int]:
    match = _RATE.fullmatch(str(rate).strip().lower())
    if not match or match[3] not in _UNITS:
        raise ValueError(f"invalid rate {rate!r}: expected one such as '100/minute', '5/second' or '20/10s'")
    limit, period = int(match[1]), int(match[2] or 1) * _UNITS[match[3]]
    if not (0 < limit <= _MAX_REQUESTS and 0 < period <= _MAX_PERIOD):
        raise ValueError(
            f"invalid rate {rate!r}: expected 1 to {_MAX_REQUESTS} requests in a second to a year"
        )
    return limit, period


class RateLimit:
    """Lets each key make at most `rate` requests in any period of that length, over all workers.

    `key(scope)` names the client, or gives None to exempt the request. Limiters with the same `name` and
    rate count together. `on_error` says what happens to a request that cannot be counted.
    """

    def __init__(
        self,
        app: App,
        rate: str,
        *,
        key: KeyFunction = client_address,
        name: str = "",
        on_error: Literal["refuse", "allow"] = "refuse",
    ) -> None:
        if on_error not in ("refuse", "allow"):
            raise ValueError(f"on_error must be 'refuse' or 'allow', not {on_error!r}")
        if not callable(key):
            raise TypeError("key must be a function that takes the ASGI scope")
        self.app = app
        self._limit, self._period = _parse_rate(rate)
        self._key = key
        self._on_error = on_error
        self._identity = repr((name, self._limit, self._period)).encode()
        self._next_warning = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] in ("http", "websocket") and (key := await self._find_key(scope)) is not None:
            try:
                wait = await current_link().call(Hit(next_id(), key, self._limit, self._period))
            except (StoreFull, Unavailable, LimitExceeded) as error:
                self._warn(error)
                if self._on_error == "refuse":
                    await refuse(scope, receive, send, HTTPStatus.SERVICE_UNAVAILABLE, 1)
                    return
            else:
                if wait:
                    await refuse(scope, receive, send, HTTPStatus.TOO_MANY_REQUESTS, wait)
                    return
        await self.app(scope, receive, send)

    async def _find_key(self, scope: Scope) -> str | None:
        if (key := await find_key(self._key, scope)) is None or current_link().is_trial(scope["path"]):
            return None
        # A digest has a fixed size, and keeps API tokens out of the store.
        return hashlib.blake2b(self._identity + key, digest_size=16).hexdigest()

    def _warn(self, error: Exception) -> None:
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + _WARNING_INTERVAL
            _log.warning("RateLimit cannot count requests and will %s them: %s", self._on_error, error)
