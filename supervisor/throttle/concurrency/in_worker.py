"""Answers 503 while the worker has as many requests in flight as it may."""

from http import HTTPStatus

from supervisor.protocols.asgi import App, Receive, Scope, Send
from supervisor.protocols.retry_later import refuse
from supervisor.worker.half import WorkerHalf


class ConcurrencyLimit(WorkerHalf):
    """WebSockets do not count: an open one is mostly idle."""

    def __init__(self, limit: int) -> None:
        self._room = limit

    def wrap(self, app: App) -> App:
        self._app = app
        return self if self._room else app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif not self._room:
            await refuse(
                scope, receive, send, HTTPStatus.SERVICE_UNAVAILABLE, 1, "too many requests are in progress"
            )
        else:
            self._room -= 1
            try:
                await self._app(scope, receive, send)
            finally:
                self._room += 1
