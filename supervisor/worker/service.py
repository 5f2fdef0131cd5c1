"""A worker: takes connections and runs the app on them."""

import asyncio
import time
from typing import Any

from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.handoff_queue import HandoffQueue
from supervisor.ipc.messages import Assign, Drain, Hurry, Learned, Load, StopAhead, Wake
from supervisor.observe.metrics.in_worker.tally import Tallier
from supervisor.offload.in_worker import current
from supervisor.offload.in_worker.jobs import Pool
from supervisor.offload.in_worker.pool_process import PoolProcess
from supervisor.offload.in_worker.relay import Offloading
from supervisor.protocols.asgi import App
from supervisor.protocols.site import Site
from supervisor.worker.concurrency_limit import ConcurrencyLimit
from supervisor.worker.connections.acceptor import Acceptor
from supervisor.worker.connections.draining import Drainer
from supervisor.worker.connections.handoff import Handoff
from supervisor.worker.connections.intake import Intake
from supervisor.worker.connections.readiness import await_ready_path
from supervisor.worker.connections.spreading import Spreader
from supervisor.worker.process import AppProcess

_LEAST_LAG = 0.002  # Timers are a millisecond coarse.


def run_worker(link: BlockingChannel, load: Load, assignment: Assign, preloaded: object | None) -> int:
    """Become what the master has assigned. Returns the exit code."""
    return (PoolProcess if assignment.in_pool else Worker)(link, load, assignment).run(preloaded)


def _keep_buffers_mapped() -> None:
    """glibc returns free memory above twice the largest block yet freed. From its start at 128 KiB, each
    batch of uploads or large messages would have to fault its buffers in again."""
    bytes(4 * 1024 * 1024)


class Worker(AppProcess):
    role = "worker"

    _acceptor: Acceptor
    _intake: Intake

    def prepare(self) -> None:
        # Just short of the master's limit, so that the worker can give the reason.
        self._ready_deadline = time.monotonic() + self.settings.startup_timeout * 0.9
        self._handoff = Handoff(HandoffQueue(*self.sockets[:2]), self.row, self.settings, self._load.release)
        self._hurry = asyncio.Event()
        self._pool = Pool(self.loop, self.job_queue, self.settings.offload_queue)
        current.install(self._pool.call)
        self._tallier: Tallier | None = None
        self._site: Site | None = None
        self._offloading: Offloading | None = None
        self._spreader: Spreader | None = None
        """Set for as long as this worker takes connections."""
        self._drainer: Drainer | None = None

    async def start(self, app: App, state: dict[str, Any]) -> None:
        if self.settings.offload:
            app = self._offloading = Offloading(app, self._pool, self.settings)
        if self.settings.limit_concurrency:
            app = ConcurrencyLimit(app, self.settings.limit_concurrency)
        self._site = Site(self.loop, self.settings, app, state, self.row)
        self._intake = Intake(self._site, self.row, self.sockets[2:], self._handoff)
        if self.settings.ready_path:
            await await_ready_path(self._intake, self.settings, self._ready_deadline, self._hurry)
        self._acceptor = Acceptor(self.loop, self.row, self._intake, self._wake)

    def serve(self) -> None:
        assert self._site
        self._site.on_response = self.logs.access if self.settings.access_log else None
        self._site.durations.clear()  # Those of --ready-path.
        self._tallier = Tallier(self.channel, self._site.durations)
        self._spreader = Spreader(self._site, self.row, self._acceptor, self._handoff)
        _keep_buffers_mapped()
        self._acceptor.start()

    def tick(self, lag: float) -> None:
        if site := self._site:
            site.tick()
            # Tasks are kept in the order of their requests. An open WebSocket is not a slow request.
            oldest = next((each for each in site.scheduler.tasks if not each.is_open_websocket), None)
            self.row.show_oldest(*((str(oldest), oldest.started_at) if oldest else ("", 0.0)))
        if self._tallier:
            self._tallier.flush(lag if lag > _LEAST_LAG else 0.0)
        if self._spreader:
            self._acceptor.tick()
            self._spreader.tick()

    def _wake(self, row: int) -> None:
        self.channel.send(Wake(row))
        self.channel.flush()

    def handle(self, message: object) -> None:
        if isinstance(message, Wake) and self._spreader:
            self.row.beat()
            self._acceptor.watch()
        elif isinstance(message, Learned) and self._offloading:
            self._offloading.set_learned(message.rules, message.exempt)
        elif isinstance(message, Hurry):
            self._hurry.set()
        elif isinstance(message, StopAhead) and self._site:
            self._site.draining, self._site.can_move = True, False
            if self._drainer:
                self._drainer.stop_moving()

    def client_descriptors(self) -> list[int]:
        return [each.socket.fileno() for each in self._site.connections] if self._site else []

    def begin_draining(self, order: Drain) -> None:
        if self._drainer:
            self._drainer.update(order)
        elif self._site and self._spreader:
            self._spreader = None
            self._acceptor.stop()
            if order.stopping:
                # Closing the listeners would reset the clients that have connected already.
                self._acceptor.take_all(self.settings.backlog + 1)
            self._drainer = Drainer(self._site, self.row, self._handoff, self._intake, order)
        for each in self.sockets[2:]:
            each.close()

    async def drain(self) -> None:
        if self._drainer:
            await self._drainer.run()
        if self._tallier:
            self._tallier.flush()
