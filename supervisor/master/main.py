"""The master's one loop. Signals, exits, messages, timers and commands all become lifecycle events."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeVar

import uvloop

from supervisor.cluster.in_master.hub import Hub
from supervisor.master import capacity, file_watcher, monitor
from supervisor.master.announcer import Announcer
from supervisor.master.children import Children
from supervisor.master.configurator import Configurator
from supervisor.master.control import ControlServer
from supervisor.master.control_socket import ControlSocket
from supervisor.master.cores import worker_count
from supervisor.master.groups import Groups
from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.machine import Lifecycle
from supervisor.master.listeners import Listeners
from supervisor.master.releases import Releases
from supervisor.master.reports import Reports
from supervisor.master.signals import Signals
from supervisor.master.systemd import ServiceManager
from supervisor.observe.logs.in_master import Logs
from supervisor.settings import MAX_WORKERS, Settings, StartupError
from supervisor.system.kernel import set_title

if TYPE_CHECKING:
    from supervisor.server.in_master import Embedding

logger = logging.getLogger("supervisor")

T = TypeVar("T")


class Master:
    def __init__(
        self,
        configurator: Configurator,
        releases: Releases,
        groups: Groups,
        listeners: Listeners,
        logs: Logs,
        systemd: ServiceManager,
        host: "Embedding | None",
    ) -> None:
        self._loop = loop = uvloop.new_event_loop()
        self._configurator = configurator
        self._settings = settings = configurator.first.settings
        self._listeners = listeners
        self._groups = groups
        self._logs = logs
        self._systemd = systemd
        self._host = host
        count, self._count_reason = worker_count(settings, configurator.first.origins.get("workers"))
        self._releases = releases
        hub = Hub(loop, settings)
        self._lifecycle = Lifecycle(settings, count, random.Random())
        self._children = Children(
            loop, listeners, self._releases, groups, hub, logs.messages, logs.access, self._handle
        )
        self._monitor = monitor.Monitor(loop, self._children, watch_memory=bool(settings.max_memory))
        self._reports = Reports(
            self._lifecycle, self._children, self._monitor, self._releases, hub, listeners
        )
        self._announcer = Announcer(loop, self._lifecycle.fleet, self._children)
        self._control = ControlServer(
            loop, self._lifecycle, self._announcer, self._reports, hub, self._handle, self._reload
        )
        self._events: deque[events.LifecycleEvent] = deque()
        self._performers = [self._perform_own, self._children.perform, self._control.perform]
        self._performers += [host.perform] if host else []
        self._outcome: asyncio.Future[str | None] = loop.create_future()

    def run(self, control: ControlSocket, admin: Listeners | None, cleanup: ExitStack) -> str | None:
        """Until the server has stopped. Returns why it could not start, if so."""
        return self._loop.run_until_complete(self._run(control, admin, cleanup))

    async def _run(self, control: ControlSocket, admin: Listeners | None, cleanup: ExitStack) -> str | None:
        set_title(f"supervisor: master {self._settings.app}")
        if control.file:
            self._control.listen(control.file.socket)
        else:
            logger.warning("No folder can hold the control socket, so only signals work: give --control")
        if admin:
            from supervisor.observe.metrics.in_master.admin import AdminServer

            self._admin = AdminServer(self._loop, self._reports, admin.sockets)
            self._reports.admin_addresses = admin.addresses
        if self._host:
            self._host.attach(
                self._loop, self._lifecycle.fleet, self._children, self._announcer, self._handle
            )
            self._host.bound(self._listeners.addresses, control.file.path if control.file else None)
        if self._settings.reload:
            watcher = file_watcher.FileWatcher(
                self._releases.app_directory,
                self._configurator.files,
                lambda path: self._loop.call_soon_threadsafe(self._on_file_change, path),
            )
            cleanup.callback(watcher.close)
        Signals(
            self._loop,
            self._groups,
            report=self._handle,
            reload=self._reload,
            scale_by=self._scale_by,
            reopen_logs=self._logs.reopen,
            reap=self._children.reap,
        )
        self._handle(events.ReloadAsked())
        self._children.reap()  # The first template is older than the handler for SIGCHLD.
        self._sample()
        return await self._outcome

    def _scale_by(self, change: int) -> None:
        workers = min(max(self._lifecycle.fleet.wanted + change, 1), MAX_WORKERS)
        if problem := capacity.why_too_many(workers):
            logger.error("Cannot scale: %s", problem)
        else:
            self._handle(events.ScaleAsked(workers))

    def _on_file_change(self, path: str) -> None:
        logger.info("%s changed", path)
        self._reload()

    def _reload(self) -> str | None:
        """Begin a release with the settings as they are now, or else say why not."""
        try:
            configuration, changed, held = self._configurator.reread(self._settings)
            if problem := capacity.why_too_many(worker_count(configuration.settings)[0]):
                raise StartupError(problem)
            self._releases.stage(configuration)
        # Not only StartupError: a library first needed now may have gone with an old release.
        except Exception as error:
            return self._refuse_reload(error)
        if changed:
            self._perform(actions.Say(f"Changed settings: {', '.join(changed)}"))
        if held:
            self._perform(actions.Say(f"These changes need a restart: {', '.join(held)}", logging.WARNING))
        self._handle(events.ReloadAsked(configuration.settings))
        return None

    def _refuse_reload(self, error: Exception) -> str:
        current = self._lifecycle.fleet.current
        text = f"{f'Release {current.number} keeps serving' if current else 'No reload'}, because {error}"
        logger.error("%s", text)
        self._reports.last_reload_error = text
        self._systemd.note_refused_reload()
        if self._host:
            self._host.perform(actions.ReloadEnded(False, text))
        return text

    def _adopt(self, settings: Settings) -> None:
        """Only once their release serves, so that one that fails changes nothing."""
        before, self._settings = self._settings, settings
        logger.setLevel(settings.log_level.upper())
        self._monitor.watch_memory = bool(settings.max_memory)
        if settings.workers != before.workers:
            self._handle(events.ScaleAsked(worker_count(settings)[0]))

    def _sample(self) -> None:
        self._loop.call_later(monitor.INTERVAL, self._sample)
        self._handle(events.Sampled(self._monitor.sample()))
        # A request may wait on a moved connection, so it gets the time that replacing a hung worker takes.
        self._children.tidy(self._settings.hang_timeout + self._settings.startup_timeout)

    def _handle(self, event: events.LifecycleEvent) -> None:
        # An action may cause an event, which must wait until the actions before it are done.
        self._events.append(event)
        if len(self._events) > 1:
            return
        while self._events:
            if self._host:
                _contained(self._host.observe, self._events[0])
            _contained(self._apply, self._events[0])
            self._events.popleft()
        self._control.conclude_scaling()
        self._tell_systemd()

    def _apply(self, event: events.LifecycleEvent) -> None:
        for action in self._lifecycle.handle(event, time.monotonic()):
            self._perform(action)

    def _tell_systemd(self) -> None:
        error = self._reports.last_reload_error
        self._systemd.update(self._lifecycle, self._listeners.addresses, error, self._announcer.is_pending)

    def _perform(self, action: actions.Action) -> None:
        for perform in self._performers:
            _contained(perform, action)

    def _perform_own(self, action: actions.Action) -> None:
        match action:
            case actions.Say(text, level):
                logger.log(level, "%s", text)
            case actions.Started():
                self._announce()
            case actions.ReloadEnded(ok, text):
                self._reports.last_reload_error = None if ok else text
                if ok and (current := self._lifecycle.fleet.current) and current.number > 1:
                    logger.info("%s", text)
                    self._adopt(current.settings)
                    self._announcer.after(lambda: self._loop.call_soon(self._tell_systemd))
            case actions.Exit(failure):
                self._outcome.set_result(failure)
                self._announcer.poll()  # The loop will not turn again.

    def _announce(self) -> None:
        scheme = "https" if self._settings.ssl_certfile else "http"
        urls = ", ".join(
            each if each.startswith("unix:") else f"{scheme}://{each}" for each in self._listeners.addresses
        )
        count = self._lifecycle.fleet.wanted
        workers = f"{count} worker{'s' * (count > 1)}"
        logger.info("Serving %s on %s with %s (%s)", self._settings.app, urls, workers, self._count_reason)
        if self._reports.admin_addresses:
            logger.info("Health and metrics are on %s", ", ".join(self._reports.admin_addresses))


def _contained(step: Callable[[T], None], subject: T) -> None:
    """The lifecycle takes its actions for done, so one that fails must not keep the others from running."""
    try:
        step(subject)
    except Exception:
        # The log gets only its kind: an event may hold the settings, and they a password.
        logger.exception("Internal error while handling %s", type(subject).__name__)
