"""A worker's log lines go to the master, the only writer: they never interleave, and a slow reader of the
log never holds up a request."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from supervisor.observe.logs.in_worker import app_logging
from supervisor.observe.logs.in_worker.access_lines import FIELDS, AccessLines
from supervisor.observe.logs.lines import Style
from supervisor.observe.logs.messages import Access, Log
from supervisor.protocols.exchange import Exchange
from supervisor.protocols.site import Site
from supervisor.settings import Settings
from supervisor.system.log import logger
from supervisor.worker.half import WorkerHalf
from supervisor.worker.process import AppProcess

_MAX_BACKLOG = 4 * 1024 * 1024
_MAX_FROM_THREADS = 4096
_ACCESS_DELAY = 0.02
_ACCESS_BATCH = 512 * FIELDS
_NO_CLIENT = ("-", 0)


def log_from_template(settings: Settings, send: Callable[[Log], object]) -> None:
    """For --preload, where the app is imported, and may log, before there is a worker."""
    app_logging.configure_logging(settings)
    app_logging.route_server_logs("template", settings, lambda text: send(Log(text)))


class WorkerLogs(WorkerHalf):
    def __init__(self, process: AppProcess) -> None:
        role, settings = process.name, process.settings
        if not settings.preload:
            app_logging.configure_logging(settings)
        self._loop = process.loop
        self._channel = process.channel
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._lines = AccessLines(role, Style.for_access(settings))
        self._fields: list[Any] = []
        self._batch_began = 0.0
        self._app_loggers: list[logging.Logger] = []
        self._from_threads: list[str] = []
        self._dropped = 0
        app_logging.route_server_logs(role, settings, self._send_record)

    def on_app_setup(self) -> None:
        app_logging.revive_server_logs()

    def on_serve(self, site: Site | None) -> None:
        if site and site.settings.access_log:
            site.on_response = self._log_access

    def on_exit(self) -> None:
        self._flush()

    def _log_access(self, exchange: Exchange) -> None:
        if not self._batch_began:
            self._batch_began = time.time()
            self._app_loggers = app_logging.customised_access_loggers()
            self._loop.call_later(_ACCESS_DELAY, self._flush)
        scope = exchange.scope
        client = scope.get("client") or _NO_CLIENT
        fields: tuple[Any, ...] = (
            client[0],
            exchange.method,
            exchange.target,
            scope.get("http_version"),
            exchange.status,
            exchange.bytes_sent,
            (monotonic() - exchange.started_at) * 1e6,
        )
        if self._app_loggers:
            # Filters run now and not with the batch, since they may want the request's context variables.
            try:
                fields = app_logging.pass_to_app_loggers(self._app_loggers, fields, client[-1])
            except Exception:
                logger.exception("A filter of the access log failed")
                return
        self._fields += fields
        if len(self._fields) >= _ACCESS_BATCH:
            self._send_access()

    def _flush(self) -> None:
        self._send_access()
        self._batch_began = 0.0
        self._send_from_threads()

    def _send_access(self) -> None:
        if fields := self._fields:
            self._fields = []
            text = self._lines.format(fields, self._batch_began)
            self._send(Access(text), len(fields) // FIELDS)

    def _send_record(self, text: str) -> None:
        if os.getpid() != self._pid or self._channel.closed:
            os.write(2, text.encode())  # A process that the app forked, or an exit handler.
        elif threading.get_ident() == self._thread:
            self._send(Log(text), 1)
        elif len(self._from_threads) >= _MAX_FROM_THREADS:
            self._dropped += 1
        else:
            self._from_threads.append(text)
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._send_from_threads)

    def _send_from_threads(self) -> None:
        while self._from_threads:
            self._send_record(self._from_threads.pop(0))

    def _send(self, message: Access | Log, count: int) -> None:
        if self._channel.backlog > _MAX_BACKLOG:
            self._dropped += count
            return
        self._channel.send_now(message)  # The process may be about to block or die.
        if dropped := self._dropped:
            self._dropped = 0
            logger.warning("Dropped %d log lines that could not be passed on in time", dropped)
