"""A worker: takes connections and runs the app on them."""

import asyncio
import time
from typing import Any

from supervisor.ipc.handoff_queue import HandoffQueue
from supervisor.ipc.messages import Drain, Hurry, StopAhead, Wake
from supervisor.protocols.asgi import App
from supervisor.protocols.site import Site
from supervisor.worker.connections.acceptor import Acceptor
from supervisor.worker.connections.draining import Drainer
from supervisor.worker.connections.handoff import Handoff
from supervisor.worker.connections.intake import Intake
from supervisor.worker.connections.readiness import await_ready_path
from supervisor.worker.connections.spreading import Spreader
from supervisor.worker.process import AppProcess


def _keep_buffers_mapped() -> None:
    """glibc returns free memory above twice the largest block yet freed. From its start at 128 KiB, each
    batch of uploads or large messages would have to fault its buffers in again."""
    bytes(4 * 1024 * 1024)


class Worker(AppProcess):
    _acceptor: Acceptor
    _intake: Intake

    def prepare(self) -> None:
        # This ends just before the master's limit, so that the worker can give the reason itself.
        self._ready_deadline = time.monotonic() + self.settings.startup_timeout * 0.9
        queue = HandoffQueue(self.take_socket("handoff sender"), self.take_socket("handoff receiver"))
        self._handoff = Handoff(queue, self.row, self.settings, self.load.release)
        self._listeners = [
            self.take_socket(each) for each in list(self.descriptors) if each.startswith("listener")
        ]
        self._hurry = asyncio.Event()
        self.channel.listen(Hurry, lambda _: self._hurry.set())
        self.channel.listen(Wake, self._on_wake)
        self.channel.listen(StopAhead, self._on_stop_ahead)
        self._spreader: Spreader | None = None
        """Set for as long as this worker takes connections."""
        self._drainer: Drainer | None = None

    async def start(self, app: App, state: dict[str, Any]) -> None:
        for half in self.halves:
            app = half.wrap(app)
        self.site = Site(self.loop, self.settings, app, state, self.row)
        self._intake = Intake(self.site, self.row, self._listeners, self._handoff)
        if self.settings.ready_path:
            await await_ready_path(self._intake, self.settings, self._ready_deadline, self._hurry)
        self._acceptor = Acceptor(
            self.loop, self.row, self._intake, lambda row: self.channel.send_now(Wake(row))
        )

    def serve(self) -> None:
        assert self.site
        self._spreader = Spreader(self.site, self.row, self._acceptor, self._handoff)
        _keep_buffers_mapped()
        self._acceptor.start()

    def tick(self) -> None:
        if site := self.site:
            site.tick()
            # Tasks are kept in the order of their requests. An open WebSocket is not a slow request.
            oldest = next((each for each in site.scheduler.tasks if not each.is_open_websocket), None)
            self.row.show_oldest(*((str(oldest), oldest.started_at) if oldest else ("", 0.0)))
        if self._spreader:
            self._acceptor.tick()
            self._spreader.tick()

    def _on_wake(self, _: Wake) -> None:
        if self._spreader:
            self.row.beat()
            self._acceptor.watch()

    def _on_stop_ahead(self, _: StopAhead) -> None:
        if self.site:
            self.site.draining, self.site.can_move = True, False
            if self._drainer:
                self._drainer.stop_moving()

    def begin_draining(self, order: Drain) -> None:
        if self._drainer:
            self._drainer.update(order)
        elif self.site and self._spreader:
            self._spreader = None
            self._acceptor.stop()
            if order.stopping:
                # Closing the listeners would reset the clients that have connected already.
                self._acceptor.take_all(self.settings.backlog + 1)
            self._drainer = Drainer(self.site, self.row, self._handoff, self._intake, order)
        for each in self._listeners:
            each.close()

    async def drain(self) -> None:
        if self._drainer:
            await self._drainer.run()
