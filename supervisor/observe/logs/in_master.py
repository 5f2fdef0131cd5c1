"""Writes logs from a thread, so that a reader that stalls never stalls the master."""

import logging
import os
import select
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from supervisor.master.half import MasterHalf
from supervisor.observe.logs.lines import LineFormatter, Style, route_log
from supervisor.observe.logs.messages import Access, Log
from supervisor.settings import Settings, StartupError
from supervisor.system.log import logger

if TYPE_CHECKING:
    from supervisor.master.child import ChildProcess

_MAX_BACKLOG = 8 * 1024 * 1024
_LAST_FLUSH = 1.0
_NEWLINE = ord("\n")


class Logs(MasterHalf):
    """The master's two outputs."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        style = Style.for_messages(settings)
        try:
            self.messages = Output(folder / settings.log_file if settings.log_file else 2, style)
            # One file has one writer, or a line that a full disk has cut could be followed by the other's.
            if settings.access_log_file and settings.access_log_file == settings.log_file:
                self.access = self.messages
            else:
                target = folder / settings.access_log_file if settings.access_log_file else 1
                self.access = Output(target, Style.for_access(settings))
        except OSError as error:
            raise StartupError(f"cannot open the log file {error.filename}: {error.strerror}") from None
        route_log("master", settings.log_level, self.messages.write, style)
        # asyncio would otherwise report a failed callback straight to standard error, which may block.
        route_log("master", "error", self.messages.write, style, ["asyncio"])

    def on_child(self, child: ChildProcess) -> None:
        child.channel.listen(Log, lambda message: self.messages.write(message.text))
        child.channel.listen(Access, lambda message: self.access.write(message.lines))

    def reopen(self) -> None:
        for output in dict.fromkeys((self.messages, self.access)):
            try:
                output.reopen()
            except OSError as error:
                logger.error(
                    "Cannot reopen %s, so the old file stays in use: %s", error.filename, error.strerror
                )
        logger.debug("Reopened the log files")

    def close(self) -> None:
        for output in (self.access, self.messages):
            output.flush(_LAST_FLUSH)


class Output:
    def __init__(self, target: int | Path, style: Style | None = None) -> None:
        self._target = target
        self._descriptor = target if isinstance(target, int) else _open(target)
        self._formatter = LineFormatter("master", style or Style())
        self._queue: deque[bytes] = deque()
        self._backlog = 0
        self._dropped = 0
        self._rest_of_line = b""
        """What a full disk has cut off the last line. It is written before anything else."""
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def write(self, lines: str) -> None:
        with self._changed:
            if self._backlog > _MAX_BACKLOG:
                self._dropped += lines.count("\n")
                return
            self._queue.append(data := lines.encode())
            self._backlog += len(data)
            self._changed.notify_all()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="log writer", daemon=True)
            self._thread.start()

    def reopen(self) -> None:
        if isinstance(self._target, Path):
            # The descriptor keeps its number, so that the writing thread never holds a closed one.
            os.dup2(fresh := _open(self._target), self._descriptor, inheritable=False)
            os.close(fresh)
            with self._changed:
                if self._rest_of_line and not os.fstat(self._descriptor).st_size:
                    self._dropped += 1
                    self._rest_of_line = b""

    def flush(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, timeout)

    def _apology(self, count: int) -> bytes:
        text = f"{count} log lines were dropped because the reader fell behind or the disk was full"
        record = logging.LogRecord("supervisor", logging.WARNING, "", 0, text, (), None)
        return self._formatter.format(record).encode()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                lines = b"".join(self._queue)
                self._queue.clear()
                rest, dropped = self._rest_of_line, self._dropped
            apology = self._apology(dropped) if dropped else b""
            data = rest + apology + lines
            written = self._write_whole_lines(data)
            # A line that has been begun counts as written, since its rest will follow.
            is_within_line = written < len(rest) or (written and data[written - 1] != _NEWLINE)
            begun = data.index(b"\n", written) + 1 if is_within_line else written
            with self._changed:
                self._rest_of_line = data[written:begun]
                self._dropped -= dropped if begun > len(rest) else 0
                self._dropped += data.count(b"\n", max(begun, len(rest) + len(apology)))
                self._backlog -= len(lines)
                self._changed.notify_all()

    def _write_whole_lines(self, data: bytes) -> int:
        # A pipe keeps a write of this size in one piece, so what the app prints cannot land inside a line.
        start = 0
        with suppress(OSError):
            while start < len(data):
                limit = start + select.PIPE_BUF
                end = data.rfind(b"\n", start, limit) + 1 or limit
                try:
                    start += os.write(self._descriptor, data[start:end])
                except BlockingIOError:
                    writable = select.poll()
                    writable.register(self._descriptor, select.POLLOUT)
                    writable.poll()
        return start


def _open(path: Path) -> int:
    # Without O_NONBLOCK, a named pipe with no reader would hold the master here.
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o640)
