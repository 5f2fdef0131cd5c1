"""The life that workers and pool processes share: load the app, start, stand by, serve, drain, shut down."""

import asyncio
import logging
import os
import signal
import socket
import time
from contextlib import suppress
from typing import Any, ClassVar

import uvloop

from supervisor.cluster.in_worker.attachment import Attachment
from supervisor.cluster.in_worker.loops import BACKEND_TASK
from supervisor.cluster.messages import ClusterMessage
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.channel import Channel
from supervisor.ipc.messages import (
    AskMetrics,
    Assign,
    Drain,
    Failed,
    FromMaster,
    Leave,
    Load,
    Ready,
    Serve,
    Stall,
    WindDown,
)
from supervisor.ipc.scoreboard import Row, Scoreboard
from supervisor.observe.logs.in_worker.app_logging import revive_server_logs
from supervisor.observe.logs.in_worker.sender import WorkerLogs
from supervisor.observe.metrics.in_worker.registry import MetricsReader
from supervisor.observe.stalls.in_worker.watchdog import Watchdog
from supervisor.offload.job_queue import JobQueue
from supervisor.protocols.asgi import App
from supervisor.protocols.lifespan import Lifespan
from supervisor.protocols.site import TICK
from supervisor.system.kernel import set_title
from supervisor.worker.app import loading

logger = logging.getLogger("supervisor")

_LEFTOVER_WAIT = 1.0
_LEARNING_THRESHOLD = 0.025


class AppProcess:
    role: ClassVar[str]

    def __init__(self, link: BlockingChannel, load: Load, assignment: Assign) -> None:
        self.loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        self.settings = load.settings
        self.learns_routes = "auto" in load.settings.offload
        self.drain_deadline = 0.0
        self._load = load
        self._expects_lifespan = assignment.expects_lifespan
        self._name = f"{self.role} {assignment.slot}"
        set_title(f"supervisor: {self._name} {self.settings.app}")

        board, cluster_memory, *descriptors = link.take_descriptors()
        self.row = Row(Scoreboard(board), assignment.row)
        os.close(board)
        sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        for each in sockets:
            each.setblocking(False)
        self.job_queue = JobQueue(*sockets[:2])
        self.sockets = sockets[2:]
        self._held = [link.socket, *sockets]

        # With the master gone there is nobody to serve for. Linux has sent a kill already.
        self.channel = Channel(self.loop, link.socket, FromMaster, self._on_message, lambda: os._exit(1))
        self.logs = WorkerLogs(self.loop, self.channel, self._name, self.settings)
        # Negative in the pool, so that `if cluster.worker.slot == 0` holds in one process only.
        slot = -1 - assignment.slot if assignment.in_pool else assignment.slot
        self._cluster = Attachment(self.loop, self.channel, self.settings, slot, load.release, cluster_memory)
        os.register_at_fork(after_in_child=self._disown)
        self._drain_begun: asyncio.Future[None] = self.loop.create_future()
        self._metrics = MetricsReader(self.loop, self.channel.send)
        self._watchdog: Watchdog | None = None

    # What each role fills in

    def prepare(self) -> None:
        """Before the app is imported."""

    async def start(self, app: App, state: dict[str, Any]) -> None:
        """After lifespan start-up, before the master is told that this process is ready."""

    def serve(self) -> None:
        raise NotImplementedError

    def tick(self, lag: float) -> None:
        pass

    def handle(self, message: object) -> None:
        pass

    def client_descriptors(self) -> list[int]:
        return []

    def begin_draining(self, order: Drain) -> None:
        """Called again if the deadline is brought forward."""

    async def drain(self) -> None:
        pass

    # The life itself

    def run(self, preloaded: object | None) -> int:
        """Returns the exit code."""
        asyncio.set_event_loop(self.loop)
        try:
            self.prepare()
            # Outside the running loop, where an import may call asyncio.run() or Django's ORM.
            is_loaded = preloaded is not None
            imported = loading.Imported(preloaded, None) if is_loaded else loading.import_target(self._load)
            asyncio.set_event_loop(self.loop)
            self._run_loop(self.loop.create_task(self._live(imported)))
        except BaseException as error:
            self.channel.send(Failed(loading.describe_failure(error)))
            return 1
        finally:
            self.logs.flush()
            self.channel.finish(timeout=1)
        return 0

    def _run_loop(self, life: asyncio.Task[None]) -> None:
        while not life.done():
            # Neither sys.exit() in some task of the app nor loop.stop() may end the other requests.
            life.add_done_callback(lambda _: self.loop.stop())
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                logger.exception("A task of the app tried to end the process")
        life.result()

    async def _live(self, imported: loading.Imported) -> None:
        self.loop.add_signal_handler(signal.SIGTERM, self.channel.send, Leave())
        app = loading.build_app(imported.target, self.settings)
        revive_server_logs()
        lifespan = Lifespan(app, self.settings.lifespan, self._expects_lifespan)
        self._tick(time.monotonic())
        starting = asyncio.create_task(self._start(app, lifespan, imported.changed_code))
        try:
            await asyncio.wait([starting, self._drain_begun], return_when=asyncio.FIRST_COMPLETED)
            if not starting.cancel():
                starting.result()
                await self._drain_begun
                await self.drain()
        finally:
            if self._watchdog:
                self._watchdog.stop()
            await lifespan.stop()
            await self._cancel_leftovers()
            await self._cluster.close()
            # This comes last, since the back end's own context managers are such generators.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.loop.shutdown_asyncgens(), _LEFTOVER_WAIT)
            if self.settings.admin:
                self._metrics.report_last()

    async def _start(self, app: App, lifespan: Lifespan, changed_code: str | None) -> None:
        has_lifespan = await lifespan.start()
        revive_server_logs()
        await self.start(app, lifespan.state)
        self.channel.send(Ready(changed_code, has_lifespan))

    def _tick(self, due: float) -> None:
        now = time.monotonic()
        self.loop.call_later(TICK, self._tick, now + TICK)
        self.row.beat()
        self.tick(now - due)

    def _on_message(self, message: object) -> None:
        if isinstance(message, ClusterMessage):
            self._cluster.handle(message)
        elif isinstance(message, Drain):
            self.drain_deadline = message.deadline
            if not self._drain_begun.done():
                self._drain_begun.set_result(None)
                set_title(f"supervisor: {self._name} {self.settings.app} (draining)")
                self._cluster.drain()
            self.begin_draining(message)
        elif isinstance(message, Serve):
            self.serve()
            self._watch_for_stalls()
        elif isinstance(message, WindDown):
            self._cluster.drain()
        elif isinstance(message, AskMetrics):
            self._metrics.report_soon()
        else:
            self.handle(message)

    def _watch_for_stalls(self) -> None:
        # A pool process is there to be blocked, and is watched only to see when a route can return.
        thresholds = [
            self.settings.stall_threshold * (self.role == "worker"),
            _LEARNING_THRESHOLD * self.learns_routes,
        ]
        if threshold := min(filter(None, thresholds), default=0):
            waiting_code = AppProcess._run_loop.__code__
            self._watchdog = Watchdog(
                self.loop, self._load, self.row, threshold, waiting_code, self._report_stall
            )

    def _report_stall(self, stall: Stall) -> None:
        if not self.channel.backlog:
            self.channel.send(stall)

    async def _cancel_leftovers(self) -> None:
        # The back end's own tasks go on, since they give up the locks that the others hold.
        others = asyncio.all_tasks() - {asyncio.current_task()}
        if leftovers := [task for task in others if task.get_name() != BACKEND_TASK]:
            for task in leftovers:
                task.cancel()
            await asyncio.wait(leftovers, timeout=_LEFTOVER_WAIT)

    def _disown(self) -> None:
        """In a process that the app forks: it must hold no port and no client, nor answer for this one."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.channel.closed = True
        for each in self._held:
            each.close()
        # These numbers stay taken, since the copies of their transports may still close them.
        with suppress(OSError), open(os.devnull, "rb") as nothing:
            for descriptor in self.client_descriptors():
                if descriptor >= 0:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
