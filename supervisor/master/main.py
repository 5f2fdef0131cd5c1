"""The master's one loop. Signals, exits, messages, timers and commands all become lifecycle events."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import uvloop

from supervisor.master import capacity, file_watcher, monitor
from supervisor.master.announcer import Announcer
from supervisor.master.children import Children
from supervisor.master.control import ControlServer
from supervisor.master.cores import worker_count
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.fleet import PoolPolicy
from supervisor.master.lifecycle.machine import Lifecycle
from supervisor.master.reports import Reports
from supervisor.master.resources import Resources
from supervisor.master.signals import Signals
from supervisor.settings import MAX_WORKERS, Settings, StartupError
from supervisor.system.kernel import set_title
from supervisor.system.log import logger


class Master:
    def __init__(self, resources: Resources, pools: Sequence[PoolPolicy]) -> None:
        self._configurator, self._releases, self._groups, self.listeners, control, self._systemd = resources
        self.loop = loop = uvloop.new_event_loop()
        settings, origins, _ = self._configurator.first
        self.settings, self.control_file = settings, control.file
        self.halves: list[MasterHalf] = []
        """The features, which are added before `run`."""
        count, self._count_reason = worker_count(settings, origins.get("workers"))
        self.lifecycle = Lifecycle(settings, count, random.Random(), pools)
        self.children = Children(loop, resources, self.halves, self.handle)
        self._monitor = monitor.Monitor(loop, self.children, watch_memory=bool(settings.max_memory))
        self.reports = Reports(self.lifecycle, self.children, self._monitor, resources, self.halves)
        self.announcer = Announcer(loop, self.lifecycle.fleet, self.children)
        self._control = ControlServer(
            loop, self.lifecycle, self.announcer, self.reports, self.halves, self.handle, self._reload
        )
        self._events: deque[events.LifecycleEvent] = deque()
        self._outcome: asyncio.Future[str | None] = loop.create_future()

    async def run(self, cleanup: ExitStack) -> str | None:
        """Runs until the server has stopped. Returns why it could not start, if so."""
        set_title(f"supervisor: master {self.settings.app}")
        if self.control_file:
            self._control.listen(self.control_file.socket)
        else:
            logger.warning("No folder can hold the control socket, so only signals work: give --control")
        if self.settings.reload:
            watcher = file_watcher.FileWatcher(
                self._releases.app_directory,
                self._configurator.files,
                lambda path: self.loop.call_soon_threadsafe(self._on_file_change, path),
            )
            cleanup.callback(watcher.close)
        Signals(self.loop, self._groups, self.handle, self._scale_by).install(
            self._reload, self.children.reap
        )
        self.handle(events.ReloadAsked())
        self.children.reap()  # The first template is older than the handler for SIGCHLD.
        self._sample()
        return await self._outcome

    def _scale_by(self, change: int) -> None:
        workers = min(max(self.lifecycle.fleet.wanted + change, 1), MAX_WORKERS)
        if problem := capacity.why_too_many(workers):
            logger.error("Cannot scale: %s", problem)
        else:
            self.handle(events.ScaleAsked(workers))

    def _on_file_change(self, path: str) -> None:
        logger.info("%s changed", path)
        self._reload()

    def _reload(self) -> str | None:
        """Begin a release with the settings as they are now, or else say why not."""
        try:
            configuration, changed, held = self._configurator.reread(self.settings)
            if problem := capacity.why_too_many(worker_count(configuration.settings)[0]):
                raise StartupError(problem)
            self._releases.stage(configuration)
        # Any error counts: reading a file may import a library from a folder that a deploy has deleted.
        except Exception as error:
            return self._refuse_reload(error)
        if changed:
            self._perform(actions.Say(f"Changed settings: {', '.join(changed)}"))
        if held:
            self._perform(actions.Say(f"These changes need a restart: {', '.join(held)}", logging.WARNING))
        self.handle(events.ReloadAsked(configuration.settings))
        return None

    def _refuse_reload(self, error: Exception) -> str:
        current = self.lifecycle.fleet.current
        text = f"{f'Release {current.number} keeps serving' if current else 'No reload'}, because {error}"
        logger.error("%s", text)
        self.reports.last_reload_error = text
        self._systemd.note_refused_reload()
        for half in self.halves:
            _contained(half.perform, actions.ReloadEnded(False, text), None)
        return text

    def _adopt(self, settings: Settings) -> None:
        """New settings hold only once their release serves, so that one that fails changes nothing."""
        before, self.settings = self.settings, settings
        logger.setLevel(settings.log_level.upper())
        self._monitor.watch_memory = bool(settings.max_memory)
        if settings.workers != before.workers:
            self.handle(events.ScaleAsked(worker_count(settings)[0]))

    def _sample(self) -> None:
        self.loop.call_later(monitor.INTERVAL, self._sample)
        self.handle(events.Sampled(self._monitor.sample()))
        # A connection in the handoff queue may hold a request, so it is kept until a hung worker is replaced.
        self.children.tidy(self.settings.hang_timeout + self.settings.startup_timeout)

    def handle(self, event: events.LifecycleEvent) -> None:
        # An action may cause an event, which must wait until the actions before it are done.
        self._events.append(event)
        if len(self._events) > 1:
            return
        while self._events:
            for half in self.halves:
                _contained(half.observe, self._events[0])
            _contained(self._apply, self._events[0])
            self._events.popleft()
        self._control.conclude_scaling()
        self._tell_systemd()

    def _apply(self, event: events.LifecycleEvent) -> None:
        for action in self.lifecycle.handle(event, time.monotonic()):
            self._perform(action)

    def _tell_systemd(self) -> None:
        error = self.reports.last_reload_error
        self._systemd.update(self.lifecycle, self.listeners.addresses, error, self.announcer.is_pending)

    def _perform(self, action: actions.Action) -> None:
        child = self.children.processes.get(getattr(action, "child", 0))
        _contained(self._perform_own, action)
        for half in self.halves:
            _contained(half.perform, action, child)
        _contained(self.children.perform, action, child)
        _contained(self._control.perform, action)

    def _perform_own(self, action: actions.Action) -> None:
        match action:
            case actions.Say(text, level):
                logger.log(level, "%s", text)
            case actions.Started():
                self._announce()
            case actions.ReloadEnded(ok, text):
                self.reports.last_reload_error = None if ok else text
                if ok and (current := self.lifecycle.fleet.current) and current.number > 1:
                    logger.info("%s", text)
                    self._adopt(current.settings)
                    self.announcer.after(lambda: self.loop.call_soon(self._tell_systemd))
            case actions.Exit(failure):
                self._outcome.set_result(failure)
                self.announcer.poll()  # The loop will not turn again.

    def _announce(self) -> None:
        scheme = "https" if self.settings.ssl_certfile else "http"
        urls = ", ".join(
            each if each.startswith("unix:") else f"{scheme}://{each}" for each in self.listeners.addresses
        )
        count = self.lifecycle.fleet.wanted
        workers = f"{count} worker{'s' * (count > 1)}"
        logger.info("Serving %s on %s with %s (%s)", self.settings.app, urls, workers, self._count_reason)


def _contained(step: Callable[..., None], subject: object, *more: object) -> None:
    """The lifecycle takes its actions for done, so one that fails must not keep the others from running."""
    try:
        step(subject, *more)
    except Exception:
        # The log gets only its kind, since an event may hold the settings, and they may hold a password.
        logger.exception("Internal error while handling %s", type(subject).__name__)
