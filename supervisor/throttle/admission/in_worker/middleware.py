"""`throttle.Admission`, and the operator's switch."""

import asyncio
import math
import random
import threading
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass
from http import HTTPStatus
from time import monotonic
from typing import Any

from supervisor.cluster.in_worker.current import current_link, is_attached
from supervisor.cluster.messages import next_id
from supervisor.ipc.messages import WORKER_ROLE
from supervisor.protocols.retry_later import App, Receive, Scope, Send, refuse
from supervisor.protocols.routes import Rules
from supervisor.settings import formats
from supervisor.throttle import tokens
from supervisor.throttle.admission.filters import WINDOW
from supervisor.throttle.admission.in_worker.gate import Gate
from supervisor.throttle.admission.in_worker.recent_users import RecentUsers, recent_users
from supervisor.throttle.admission.messages import SWITCH_POSITIONS, SetSwitch, Switch

_HEADS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}
_LONG_REQUEST = 1.0


async def set_overload(position: Switch) -> None:
    """For all of this instance: "on" refuses newcomers, "off" admits all, "auto" goes by the load."""
    if position not in SWITCH_POSITIONS:
        raise ValueError(f"the position must be 'on', 'off' or 'auto', not {position!r}")
    await current_link().call_master(SetSwitch(next_id(), position))


def overload_switch() -> Switch:
    return recent_users().filters.switch


async def remember(token: str | bytes | int) -> None:
    """Make a user known whose token is not issued by Set-Cookie. Give it as `Admission` will find it."""
    users = recent_users()
    users.keep_current()
    await users.confirm(users.touch(tokens.as_bytes(token)))


class Admission:
    """Under overload, lets users of the last 15 minutes keep working and answers newcomers with 503.

    One of `cookie`, `header` and `key` says where a user's token is. `exempt` lists routes that are never
    refused, or is a function of the scope. A worker is overloaded once its event loop has had no time to
    spare for `max_lag` seconds, or at `max_in_flight` requests, and then for at least `cooldown` seconds.
    """

    def __init__(
        self,
        app: App,
        *,
        cookie: str | None = None,
        header: str | None = None,
        key: tokens.KeyFunction | None = None,
        exempt: Iterable[str] | Callable[[Scope], bool] = (),
        max_lag: float | None = 0.2,
        max_in_flight: int | None = None,
        cooldown: float = 5.0,
        retry_after: float = 10.0,
    ) -> None:
        if [cookie, header, key].count(None) != 2:
            raise TypeError("give exactly one of cookie=, header= and key=, to say where a user's token is")
        if key is not None and not callable(key):
            raise TypeError("key must be a function that takes the ASGI scope")
        _check_positive(cooldown=cooldown, retry_after=retry_after)
        limits = {"max_lag": max_lag, "max_in_flight": max_in_flight}
        _check_positive(**{name: limit for name, limit in limits.items() if limit is not None})
        self.app = app
        self._key = key or (
            tokens.from_cookie(cookie) if cookie is not None else tokens.from_header(header or "")
        )
        self._is_exempt = exempt if callable(exempt) else _matcher(exempt)
        self._max_lag = max_lag
        self._max_in_flight = max_in_flight
        self._cooldown = cooldown
        self._retry_after = retry_after
        self._of_thread = threading.local()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            if is_attached():
                recent_users().keep_current()  # A machine that joins others learns their users as it starts.
            await self.app(scope, receive, send)
            return
        users = recent_users()
        users.keep_current()
        gate = self._gate(users)
        gate.notice_request()
        token = await tokens.find_key(self._key, scope)
        age = users.age(token) if token else WINDOW
        visit = _Visit(scope, send, users, gate, self._key, token)
        if age == WINDOW and (self._is_exempt(scope) or users.link.is_trial(scope["path"])):
            # The token is not recorded, or any stranger could become known by way of a health check.
            await visit.run(self.app, receive, None)
        elif age < WINDOW or await self._has_room(users, gate, token):
            await visit.run(self.app, receive, age)
        else:
            gate.refused += 1
            # The wait varies, so that those refused together do not come back together.
            wait = self._retry_after * random.uniform(0.5, 1.5)
            await refuse(scope, receive, send, HTTPStatus.SERVICE_UNAVAILABLE, wait)

    def _gate(self, users: RecentUsers) -> Gate:
        gate: Gate | None = getattr(self._of_thread, "gate", None)
        if gate is None or gate.loop is not asyncio.get_running_loop():
            # Only a worker's lag tells of overload. The loops of other roles are there to be blocked.
            max_lag = self._max_lag if users.link.role == WORKER_ROLE else None
            gate = self._of_thread.gate = Gate(max_lag, self._max_in_flight, self._cooldown)
        return gate

    @staticmethod
    async def _has_room(users: RecentUsers, gate: Gate, token: bytes | None) -> bool:
        if (switch := users.filters.switch) != "auto":
            return switch == "off"
        if not gate.can_tell_at_once():
            await gate.wait_in_line()
            if gate.is_overloaded and token:  # Another of this user's requests may have got in meanwhile.
                return users.age(token) < WINDOW
        return not gate.is_overloaded


@dataclass(slots=True, eq=False)
class _Visit:
    """A request or WebSocket on its way through the app."""

    scope: Scope
    send: Send
    users: RecentUsers
    gate: Gate
    key: tokens.KeyFunction
    token: bytes | None
    written: asyncio.Future[object] | None = None
    is_in_flight: bool = True

    async def run(self, app: App, receive: Receive, age: int | None) -> None:
        """An `age` of None leaves the request's token unrecorded."""
        users, started = self.users, monotonic()
        if self.token and age is not None:
            self.written = users.record(self.token, age)
            users.present[self] = self.token
        self.gate.in_flight += 1
        try:
            await app(self.scope, receive, self._send)
        finally:
            self._land()
            if (token := users.present.pop(self, None)) and monotonic() - started > _LONG_REQUEST:
                users.touch(token)

    def _land(self) -> None:
        if self.is_in_flight:
            self.is_in_flight = False
            self.gate.in_flight -= 1

    async def _send(self, message: MutableMapping[str, Any]) -> None:
        if message["type"] in _HEADS:
            self._land()  # What follows the head may last for hours, mostly idle.
            if self.written:
                await self.users.confirm(self.written)
            if not isinstance(headers := message.get("headers") or (), list | tuple):
                message = {**message, "headers": (headers := list(headers))}
            if following := tokens.after_set_cookie(self.scope, headers):
                if (issued := await tokens.find_key(self.key, following)) and issued != self.token:
                    await self.users.confirm(self.users.touch(issued))
        await self.send(message)


def _matcher(routes: Iterable[str]) -> Callable[[Scope], bool]:
    listed = []
    for route in [routes] if isinstance(routes, str) else routes:
        try:
            listed.append(formats.route(route))
        except ValueError as error:
            raise ValueError(f"invalid exempt route {route!r}: {error}") from None
    rules = Rules(listed)
    return lambda scope: bool(
        listed
        and rules.find(scope.get("method", "GET"), scope["path"].removeprefix(scope.get("root_path", "")))
    )


def _check_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if type(number) not in (int, float) or not 0 < number < math.inf:
            raise ValueError(f"{name} must be a number above zero, not {number!r}")
