"""A worker: takes connections and runs the app on them."""

import asyncio
import time
from typing import Any

from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.handoff_queue import HandoffQueue
from supervisor.ipc.messages import Assign, Drain, Hurry, Learned, Load, StopAhead, Wake
from supervisor.offload import current
from supervisor.offload.jobs import Pool
from supervisor.protocols.asgi import App
from supervisor.protocols.host import Host
from supervisor.worker.concurrency_limit import ConcurrencyLimit
from supervisor.worker.connections.acceptor import Acceptor
from supervisor.worker.connections.draining import Drainer
from supervisor.worker.connections.handoff import Handoff
from supervisor.worker.connections.intake import Intake
from supervisor.worker.connections.readiness import await_ready_path
from supervisor.worker.connections.spreading import Spreader
from supervisor.worker.observing.tally import Tallier
from supervisor.worker.pool.process import PoolProcess
from supervisor.worker.pool.relay import Offloading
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
        self._handoff = Handoff(HandoffQueue(*self.sockets[:2]), self.seat, self.settings, self._load.release)
        self._hurry = asyncio.Event()
        self._pool = Pool(self.loop, self.job_queue, self.settings.offload_queue)
        current.install(self._pool.call)
        self._tallier: Tallier | None = None
        self._host: Host | None = None
        self._offloading: Offloading | None = None
        self._spreader: Spreader | None = None
        """Set for as long as this worker takes connections."""
        self._drainer: Drainer | None = None

    async def start(self, app: App, state: dict[str, Any]) -> None:
        if self.settings.offload:
            app = self._offloading = Offloading(app, self._pool, self.settings)
        if self.settings.limit_concurrency:
            app = ConcurrencyLimit(app, self.settings.limit_concurrency)
        self._host = Host(self.loop, self.settings, app, state, self.seat)
        self._intake = Intake(self._host, self.seat, self.sockets[2:], self._handoff)
        if self.settings.ready_path:
            await await_ready_path(self._intake, self.settings, self._ready_deadline, self._hurry)
        self._acceptor = Acceptor(self.loop, self.seat, self._intake, self._wake)

    def serve(self) -> None:
        assert self._host
        self._host.on_response = self.logs.access if self.settings.access_log else None
        self._host.durations.clear()  # Those of --ready-path.
        self._tallier = Tallier(self.channel, self._host.durations)
        self._spreader = Spreader(self._host, self.seat, self._acceptor, self._handoff)
        _keep_buffers_mapped()
        self._acceptor.start()

    def tick(self, lag: float) -> None:
        if host := self._host:
            host.tick()
            # Tasks are kept in the order of their requests. An open WebSocket is not a slow request.
            oldest = next((each for each in host.scheduler.tasks if not each.is_open_websocket), None)
            self.seat.show_oldest(*((str(oldest), oldest.started_at) if oldest else ("", 0.0)))
        if self._tallier:
            self._tallier.flush(lag if lag > _LEAST_LAG else 0.0)
        if self._spreader:
            self._acceptor.tick()
            self._spreader.tick()

    def _wake(self, seat: int) -> None:
        self.channel.send(Wake(seat))
        self.channel.flush()

    def handle(self, message: object) -> None:
        if isinstance(message, Wake) and self._spreader:
            self.seat.beat()
            self._acceptor.watch()
        elif isinstance(message, Learned) and self._offloading:
            self._offloading.set_learned(message.rules, message.exempt)
        elif isinstance(message, Hurry):
            self._hurry.set()
        elif isinstance(message, StopAhead) and self._host:
            self._host.draining, self._host.can_move = True, False
            if self._drainer:
                self._drainer.stop_moving()

    def client_descriptors(self) -> list[int]:
        return [each.socket.fileno() for each in self._host.connections] if self._host else []

    def begin_draining(self, order: Drain) -> None:
        if self._drainer:
            self._drainer.update(order)
        elif self._host and self._spreader:
            self._spreader = None
            self._acceptor.stop()
            if order.stopping:
                # Closing the listeners would reset the clients that have connected already.
                self._acceptor.take_all(self.settings.backlog + 1)
            self._drainer = Drainer(self._host, self.seat, self._handoff, self._intake, order)
        for each in self.sockets[2:]:
            each.close()

    async def drain(self) -> None:
        if self._drainer:
            await self._drainer.run()
        if self._tallier:
            self._tallier.flush()
