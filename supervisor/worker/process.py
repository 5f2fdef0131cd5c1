"""The life of each child that runs the app: load it, start, stand by, serve, drain, shut down."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.channel import Channel
from supervisor.ipc.messages import Assign, Drain, Failed, Leave, Load, Ready, Serve
from supervisor.ipc.scoreboard import Row, Scoreboard
from supervisor.protocols.asgi import App
from supervisor.protocols.lifespan import Lifespan
from supervisor.protocols.site import TICK, Site
from supervisor.system.kernel import set_title
from supervisor.system.log import logger
from supervisor.worker.app import loading
from supervisor.worker.half import WorkerHalf

_LEFTOVER_WAIT = 1.0


class AppProcess:
    def __init__(self, channel: BlockingChannel, load: Load, assignment: Assign) -> None:
        self.loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        self.load, self.settings, self.assignment = load, load.settings, assignment
        self.name = f"{assignment.role} {assignment.slot}"
        self.halves: list[WorkerHalf] = []
        self.site: Site | None = None
        self.drain_deadline = 0.0
        set_title(f"supervisor: {self.name} {self.settings.app}")

        self.descriptors = channel.take_descriptors()
        """What the master has sent, by name. Whoever removes one owns it."""
        self.row = Row(Scoreboard(board := self.descriptors.pop("scoreboard")), assignment.row)
        os.close(board)
        self._held = [channel.socket]
        # With the master gone there is nobody to serve for. Linux has sent a kill already.
        self.channel = Channel(self.loop, channel.socket, lambda: os._exit(1))
        self.channel.listen(Serve, self._on_serve)
        self.channel.listen(Drain, self._on_drain)
        os.register_at_fork(after_in_child=self._disown)
        self._drain_begun: asyncio.Future[None] = self.loop.create_future()

    def take_socket(self, name: str) -> socket.socket:
        self._held.append(sock := socket.socket(fileno=self.descriptors.pop(name)))
        sock.setblocking(False)
        return sock

    def warn_of_drain(self) -> None:
        for half in self.halves:
            half.on_drain()

    # What each role fills in

    def prepare(self) -> None:
        """Before the app is imported."""

    async def start(self, app: App, state: dict[str, Any]) -> None:
        """After lifespan start-up, before the master is told that this process is ready."""

    def serve(self) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        pass

    def begin_draining(self, order: Drain) -> None:
        """Called again if the deadline is brought forward."""

    async def drain(self) -> None:
        pass

    # The life itself

    def run(self, preloaded: object | None, make_halves: Callable[[AppProcess], list[WorkerHalf]]) -> int:
        """Returns the exit code."""
        asyncio.set_event_loop(self.loop)
        try:
            self.halves = make_halves(self)
            self.prepare()
            # The loop does not run yet, so the import may call asyncio.run() or Django's ORM.
            is_loaded = preloaded is not None
            imported = loading.Imported(preloaded, None) if is_loaded else loading.import_target(self.load)
            asyncio.set_event_loop(self.loop)
            self.run_loop(self.loop.create_task(self._live(imported)))
        except BaseException as error:
            self.channel.send(Failed(loading.describe_failure(error)))
            return 1
        finally:
            for half in self.halves:
                half.on_exit()
            self.channel.finish(timeout=1)
        return 0

    def run_loop(self, life: asyncio.Task[None]) -> None:
        while not life.done():
            # Neither sys.exit() in some task of the app nor loop.stop() may end the other requests.
            life.add_done_callback(lambda _: self.loop.stop())
            try:
                self.loop.run_forever()
            except SystemExit, KeyboardInterrupt:
                logger.exception("A task of the app tried to end the process")
        life.result()

    async def _live(self, imported: loading.Imported) -> None:
        self.loop.add_signal_handler(signal.SIGTERM, self.channel.send, Leave())
        app = loading.build_app(imported.target, self.settings)
        for half in self.halves:
            half.on_app_setup()
        lifespan = Lifespan(app, self.settings.lifespan, self.assignment.expects_lifespan)
        self._tick(time.monotonic())
        starting = asyncio.create_task(self._start(app, lifespan, imported.changed_code))
        try:
            await asyncio.wait([starting, self._drain_begun], return_when=asyncio.FIRST_COMPLETED)
            if not starting.cancel():
                starting.result()
                await self._drain_begun
                await self.drain()
        finally:
            for half in self.halves:
                half.on_drained()
            await lifespan.stop()
            await self._cancel_leftovers()
            for half in self.halves:
                await half.close()
            # This comes last, since a feature may need its own async generators in order to close.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.loop.shutdown_asyncgens(), _LEFTOVER_WAIT)

    async def _start(self, app: App, lifespan: Lifespan, changed_code: str | None) -> None:
        has_lifespan = await lifespan.start()
        for half in self.halves:
            half.on_app_setup()
        await self.start(app, lifespan.state)
        self.channel.send(Ready(changed_code, has_lifespan))

    def _tick(self, due: float) -> None:
        now = time.monotonic()
        self.loop.call_later(TICK, self._tick, now + TICK)
        self.row.beat()
        self.tick()
        for half in self.halves:
            half.on_tick(now - due)

    def _on_serve(self, _: Serve) -> None:
        self.serve()
        for half in self.halves:
            half.on_serve(self.site)

    def _on_drain(self, order: Drain) -> None:
        self.drain_deadline = order.deadline
        if not self._drain_begun.done():
            self._drain_begun.set_result(None)
            set_title(f"supervisor: {self.name} {self.settings.app} (draining)")
            self.warn_of_drain()
        self.begin_draining(order)

    async def _cancel_leftovers(self) -> None:
        # The server's own tasks go on, since the app's may need them to give up what they hold.
        others = asyncio.all_tasks() - {asyncio.current_task()}
        spared = {half.task_name for half in self.halves}
        if leftovers := [task for task in others if task.get_name() not in spared]:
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
            for connection in self.site.connections if self.site else ():
                if (descriptor := connection.socket.fileno()) >= 0:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
