"""A process of the offload pool: holds the app and its lifespan, takes a job whenever its loop is free."""

import asyncio
import contextvars
import inspect
import os
import socket
import time
from collections.abc import Coroutine
from contextlib import closing, suppress
from typing import Any

from supervisor.ipc.messages import Drain
from supervisor.offload.in_worker import calls
from supervisor.offload.in_worker.job_link import JobLink, LinkClosed
from supervisor.offload.in_worker.jobs import Call, Ending, RequestJob
from supervisor.offload.in_worker.pickling import Packing, Raised, unpack
from supervisor.offload.in_worker.running import FunctionRunner, RelayedRequest, unless_abandoned
from supervisor.offload.job_queue import JobQueue
from supervisor.offload.messages import Ran, WindDown, learns_routes
from supervisor.protocols.asgi import App
from supervisor.protocols.routes import route_of
from supervisor.protocols.running import current_request
from supervisor.system.log import logger
from supervisor.worker import frames
from supervisor.worker.process import AppProcess

_NICENESS = 10
_TURNS_TO_BEGIN = 8
_EXIT_POLL = 0.01
# A client that only half-closes looks like one that left, so a job that has hardly waited still runs.
_STALE_AFTER = 0.1


class PoolProcess(AppProcess):
    def prepare(self) -> None:
        try:
            os.nice(_NICENESS)
        except OSError as error:
            logger.warning(
                "Offloaded work runs at the workers' priority, since it cannot be lowered: %s", error
            )
        # A job that waited for the pool from inside it could wait for ever.
        calls.install(calls.run_in_thread)
        self._queue = JobQueue.received(self.take_socket)
        self.channel.listen(WindDown, lambda _: self.warn_of_drain())
        self._tasks: set[asyncio.Task[None]] = set()
        self._functions = FunctionRunner()
        self._is_taking = False

    async def start(self, app: App, state: dict[str, Any]) -> None:
        self._app = app
        self._state = state

    def serve(self) -> None:
        self._is_taking = True
        self.loop.add_reader(self._queue.receiver.fileno(), self._take)

    def begin_draining(self, order: Drain) -> None:
        if self._is_taking:
            self._is_taking = False
            self.loop.remove_reader(self._queue.receiver.fileno())

    async def drain(self) -> None:
        while self._tasks and time.monotonic() < self.drain_deadline:
            await asyncio.sleep(_EXIT_POLL)

    def _take(self) -> None:
        if (descriptor := self._queue.take()) is not None:
            sock = socket.SocketType(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
            self._read_job(JobLink(self.loop, sock), is_waiting=False)

    def _read_job(self, link: JobLink, is_waiting: bool) -> None:
        if is_waiting:
            self.loop.remove_reader(link.descriptor)
        try:
            if (payload := link.poll()) is None:
                self.loop.add_reader(link.descriptor, self._read_job, link, True)
                return
            job = unpack(*payload)
        except BaseException as error:
            self._end(link, Raised.of(error))
            return
        if isinstance(job, RequestJob):
            self._hold_off()
            self._spawn(self._run_request(job, link))
        else:
            contextvars.copy_context().run(self._run_call, job, link)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self.loop.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _note_start(self, method: bytes, target: bytes) -> None:
        self.row.requests_started(1)
        self.row.note_request(method, target)
        current_request.set(frames.RunningRequest(method, target, time.monotonic()))

    def _run_call(self, call: Call, link: JobLink) -> None:
        self._note_start(b"call", getattr(call[0], "__qualname__", "").encode())
        ending: Ending
        try:
            result = self._functions.run(call, link)
            if result is not None and inspect.isawaitable(result):
                self._spawn(self._await_call(result, link))
                return
            ending = (result,)
        except BaseException as error:
            ending = Raised.of(error)
        self.row.requests_finished(1)
        self._end(link, ending)

    async def _await_call(self, work: Any, link: JobLink) -> None:
        ending: Ending
        try:
            ending = (await unless_abandoned(work, link),)
        except BaseException as error:
            ending = Raised.of(error)
        self.row.requests_finished(1)
        self._end(link, ending)

    def _end(self, link: JobLink, ending: Ending) -> None:
        """Send a call's ending, and with it this end of the link, for the caller to use again."""
        try:
            try:
                link.start(Packing(ending), returning_self=True)
            except LinkClosed:
                raise
            except Exception as error:  # The result cannot be pickled, or there is no memory for it.
                link.start(Packing(Raised.of(error)), returning_self=True)
        except OSError as error:
            if not isinstance(error, LinkClosed):
                logger.error("Cannot pass on the result of an offloaded job: %s", error)
            link.close()
            return
        if link.unsent:
            self._spawn(self._flush_and_close(link))
        else:
            link.close()

    async def _flush_and_close(self, link: JobLink) -> None:
        with closing(link), suppress(LinkClosed):
            await link.flush()

    async def _run_request(self, request: RequestJob, link: JobLink) -> None:
        scope: dict[str, Any] = request.scope | {"state": self._state.copy()}
        method, path = scope["method"], scope["path"].removeprefix(scope["root_path"])
        self._note_start(method.encode(), scope["raw_path"].removeprefix(self.settings.root_path.encode()))
        # Under overload, answering clients that have given up would leave no time for the others.
        is_stale = method in ("GET", "HEAD") and time.monotonic() - request.queued_at > _STALE_AFTER
        ending: Ending = (None,)
        try:
            if not link.peer_has_left(or_stopped_sending=is_stale):
                await RelayedRequest(request, link).run(self._app, scope)
                if learns_routes(self.settings):
                    self.channel.send(
                        Ran(request.rule, route_of(method, path, scope.get("path_params") or {}))
                    )
        except BaseException as error:
            ending = Raised.of(error)
        self.row.requests_finished(1)
        with closing(link), suppress(LinkClosed):
            await link.send(ending)

    def _hold_off(self) -> None:
        """Middleware takes a few turns of the loop to reach the handler. Were this process to take more
        jobs meanwhile, they would queue behind a heavy one while other processes stood idle."""
        if self._is_taking:
            self.loop.remove_reader(self._queue.receiver.fileno())
            self._take_again(_TURNS_TO_BEGIN)

    def _take_again(self, turns: int) -> None:
        if turns:
            self.loop.call_soon(self._take_again, turns - 1)
        elif self._is_taking:
            self.serve()
