"""The look of the server's own log lines, which children format and the master writes."""

import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from supervisor.settings import Settings, StartupError
from supervisor.system.terminal import printable, shortened

DIM, RED, GREEN, YELLOW, CYAN = 2, 31, 32, 33, 36
# The lowest level that has this journal priority and this colour.
_SEVERITIES = (
    (logging.CRITICAL, 2, RED),
    (logging.ERROR, 3, RED),
    (logging.WARNING, 4, YELLOW),
    (logging.INFO, 6, GREEN),
)


class LoggedError(StartupError):
    """It is on standard error already, in the form of the log."""


class Style(NamedTuple):
    json: bool = False
    coloured: bool = False
    journal: bool = False

    @classmethod
    def for_messages(cls, settings: Settings) -> Style:
        return cls._for(settings, 2, settings.log_file)

    @classmethod
    def for_access(cls, settings: Settings) -> Style:
        return cls._for(settings, 1, settings.access_log_file)

    @classmethod
    def _for(cls, settings: Settings, stream: int, file: str | None) -> Style:
        """Children share the master's streams, so each process comes to the same answer."""
        coloured = settings.use_colors
        if coloured is None:
            is_unwanted = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
            coloured = not file and os.isatty(stream) and not is_unwanted
        json = settings.log_format == "json"
        return cls(json, coloured and not json, not file and is_journal(stream))

    def paint(self, text: str, colour: int) -> str:
        return f"\x1b[{colour}m{text}\x1b[0m" if self.coloured else text

    def start(self, priority: int, when: float) -> str:
        """What a line begins with. For JSON it opens the object, with the time as the first field."""
        mark = f"<{priority}>" if self.journal else ""
        if self.json:
            second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(when))
            return f'{mark}{{"time":"{second}.{int(when % 1 * 1000):03}Z",'
        # The journal keeps the time itself.
        return mark or self.paint(time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(when)), DIM) + " "


def is_journal(stream: int) -> bool:
    with suppress(OSError):
        status = os.fstat(stream)
        return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    return False


def json_fields(fields: dict[str, object]) -> str:
    return msgspec.json.encode(fields).decode()[1:-1]


def identity(role: str) -> dict[str, object]:
    """The JSON fields of a role such as "master" or "worker 3"."""
    kind, _, number = role.partition(" ")
    return {"role": kind, "slot": int(number) if number.isdigit() else None, "pid": os.getpid()}


class LineFormatter(logging.Formatter):
    def __init__(self, role: str, style: Style) -> None:
        super().__init__()
        self._role = role
        self._look = style

    def format(self, record: logging.LogRecord) -> str:
        """Whole lines, the last line break included."""
        style = self._look
        priority, colour = next((each[1:] for each in _SEVERITIES if record.levelno >= each[0]), (7, DIM))
        start = style.start(priority, record.created)
        text = printable(shortened(super().format(record)))
        if style.json:
            message = printable(shortened(record.message))
            fields = {"level": record.levelname.lower(), "logger": printable(record.name)}
            details = {"exception": printable(shortened(record.exc_text))} if record.exc_text else {}
            return start + json_fields(fields | identity(self._role) | {"message": message} | details) + "}\n"
        # Further lines are indented, so that text from a client cannot pose as a record of its own.
        text = text.replace("\n", f"\n{start}  " if style.journal else "\n  ")
        level = style.paint(f"{record.levelname:7}", colour)
        return f"{start}{level} {style.paint(f'[{self._role} pid {os.getpid()}]', CYAN)} {text}\n"


class LineHandler(logging.Handler):
    def __init__(self, write: Callable[[str], object]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        # Access records come here only on their way up from a handler of the app's.
        if record.name not in ("supervisor.access", "uvicorn.access"):
            try:
                self._write(self.format(record))
            except Exception:
                self.handleError(record)


def route_log(
    role: str,
    level: str,
    write: Callable[[str], object],
    style: Style | None = None,
    names: Iterable[str] = ("supervisor",),
) -> None:
    """Send the records of the named loggers to `write`. The app's loggers are left alone."""
    handler = LineHandler(write)
    handler.setFormatter(LineFormatter(role, style or Style()))
    for logger in map(logging.getLogger, names):
        logger.handlers = [*(each for each in logger.handlers if not isinstance(each, LineHandler)), handler]
        # Setting a level visits every logger, which unshares their pages after a fork.
        if logging.getLevelName(logger.level) != level.upper():
            logger.setLevel(level.upper())
        logger.propagate = False
