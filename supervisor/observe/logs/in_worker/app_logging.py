"""Where the server's logging meets the app's. The loggers of uvicorn and gunicorn work too."""

import logging
from collections.abc import Callable
from typing import Any

from supervisor.observe.logs.lines import LineHandler, Style, route_log
from supervisor.settings import Settings

_SERVER_LOGGERS = ("supervisor", "uvicorn", "gunicorn.error")
_ACCESS_LOGGERS = ("uvicorn.access", "supervisor.access")


def configure_logging(settings: Settings) -> None:
    """Call it in the process that imports the app, since a handler may hold a thread or a connection."""
    if settings.log_config:
        from supervisor.observe.logs.in_worker.log_config import apply_log_config

        apply_log_config(settings.log_config)


def route_server_logs(role: str, settings: Settings, write: Callable[[str], object]) -> None:
    names = []
    for logger in map(logging.getLogger, _SERVER_LOGGERS):
        if not (settings.log_config and _reaches_app_handler(logger)):
            names.append(logger.name)
        elif not logger.level:
            logger.setLevel(settings.log_level.upper())
    route_log(role, settings.log_level, write, Style.for_messages(settings), names)


def revive_server_logs() -> None:
    """An app's dictConfig switches off every logger that it does not name."""
    for name, logger in tuple(logging.root.manager.loggerDict.items()):
        is_ours = (
            f"{name}.".startswith(tuple(f"{each}." for each in _SERVER_LOGGERS)) and name != "uvicorn.access"
        )
        if is_ours and isinstance(logger, logging.Logger):
            logger.disabled = False


def customised_access_loggers() -> list[logging.Logger]:
    return [
        logger
        for logger in map(logging.root.manager.loggerDict.get, _ACCESS_LOGGERS)
        if isinstance(logger, logging.Logger)
        and (logger.filters or logger.disabled or logger.level > logging.INFO or _reaches_app_handler(logger))
    ]


def pass_to_app_loggers(
    loggers: list[logging.Logger], fields: tuple[Any, ...], port: object
) -> tuple[Any, ...]:
    """Put a request to the app's filters and handlers. Returns its fields if it is still ours to write."""
    host, method, target, version, status, size, microseconds = fields
    # uvicorn's arguments, which existing filters and formatters pick apart.
    arguments = (f"{host}:{port}", method.decode("latin-1"), target.decode("latin-1"), version, status)
    layout = '%s - "%s %s HTTP/%s" %d'
    record = logging.LogRecord(loggers[0].name, logging.INFO, __file__, 0, layout, arguments, None)
    vars(record).update(bytes=size, duration_us=int(microseconds))
    if any(each.disabled or each.level > logging.INFO or not each.filter(record) for each in loggers):
        return ()
    for logger in filter(_reaches_app_handler, loggers):
        logger.callHandlers(record)
        return ()
    match record.args:
        case (str(client), _, str(path), _, _):  # A filter may have masked these.
            return client.removesuffix(f":{port}"), method, path.encode(errors="replace"), *fields[3:]
    return fields


def _reaches_app_handler(logger: logging.Logger | None) -> bool:
    while logger:
        if any(not isinstance(each, LineHandler) for each in logger.handlers):
            return True
        logger = logger.parent if logger.propagate else None
    return False
