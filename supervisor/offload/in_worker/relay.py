"""A worker's side of --offload: keeps the connection, and relays the ASGI messages of matching requests."""

import asyncio
import socket
import time
from contextlib import suppress
from http import HTTPStatus

from supervisor.offload.errors import PoolFull
from supervisor.offload.in_worker import calls
from supervisor.offload.in_worker.job_link import JobLink, LinkClosed
from supervisor.offload.in_worker.jobs import PoolClient, RequestJob, crashed, outcome_of
from supervisor.offload.job_queue import JobQueue
from supervisor.offload.messages import Learned, learns_routes
from supervisor.protocols.asgi import App, Receive, Scope, Send
from supervisor.protocols.retry_later import refuse
from supervisor.protocols.routes import Rules
from supervisor.settings import Settings
from supervisor.worker.half import WorkerHalf
from supervisor.worker.process import AppProcess

# The pool's handler could delete a file before the worker has opened it.
_NOT_RELAYED = "http.response.pathsend"


def learning_threshold(settings: Settings) -> float:
    """How long a block must be to count toward moving its route, or zero if no routes are learned."""
    return 0.025 if learns_routes(settings) else 0


class Offloading(WorkerHalf):
    def __init__(self, process: AppProcess) -> None:
        queue = JobQueue.received(process.take_socket)
        self._pool = PoolClient(process.loop, queue, process.settings.offload_queue)
        self._is_wanted = bool(process.settings.offload)
        self._given = [rule for rule in process.settings.offload if rule != "auto"]
        process.channel.listen(Learned, self._set_learned)
        calls.install(self._pool.call)

    def wrap(self, app: App) -> App:
        if not self._is_wanted:
            return app
        self._app = app
        self._set_learned(Learned([], []))
        return self

    def _set_learned(self, learned: Learned) -> None:
        self._rules = Rules([*self._given, *learned.rules])
        self._exempt = frozenset(learned.exempt)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            method, path = scope["method"], scope["path"].removeprefix(scope["root_path"])
            if (rule := self._rules.find(method, path)) and f"{method} {path}" not in self._exempt:
                await self._relay(rule, scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _relay(self, rule: str, scope: Scope, receive: Receive, send: Send) -> None:
        remote = {name: value for name, value in scope.items() if name != "state"}
        if extensions := scope.get("extensions"):
            remote["extensions"] = {
                name: dict(value) for name, value in extensions.items() if name != _NOT_RELAYED
            }
        # A slow client then waits here, not in the pool.
        first_message = await receive()
        if first_message["type"] == "http.disconnect":
            return
        try:
            link = await self._pool.submit(RequestJob(remote, first_message, rule, time.monotonic()))
        except PoolFull:
            await refuse(scope, receive, send, HTTPStatus.SERVICE_UNAVAILABLE, 1, "the offload queue is full")
            return
        forwarding = asyncio.create_task(_forward(receive, link))
        try:
            while type(message := await link.receive()) is dict:
                await send(message)
            outcome_of(message)
        except LinkClosed:
            raise crashed() from None
        finally:
            forwarding.cancel()
            link.close()


async def _forward(receive: Receive, link: JobLink) -> None:
    with suppress(OSError):
        await link.flush()
        while True:
            await link.send(message := await receive())
            if message["type"] == "http.disconnect":
                link.socket.shutdown(socket.SHUT_WR)  # The pool can see this before it starts the job.
                return
