"""Asks --ready-path of this worker's own app, over a real connection that nobody else can reach."""

import asyncio
import socket
import time

from supervisor.settings import Settings, StartupError
from supervisor.system.log import logger
from supervisor.worker.connections.intake import Intake

_RETRY_DELAY = 0.1
_HURRIED_WAIT = 1.0


async def await_ready_path(intake: Intake, settings: Settings, deadline: float, hurry: asyncio.Event) -> None:
    """Raises StartupError if the path does not pass, unless `hurry` is set: then it only warns, and soon."""
    asking = asyncio.create_task(_ask_until_ready(intake, settings, deadline))
    hurried = asyncio.create_task(hurry.wait())
    try:
        await asyncio.wait([asking, hurried], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait_for(asking, _HURRIED_WAIT)
    except (StartupError, TimeoutError) as error:
        if not hurry.is_set():
            raise
        problem = str(error) or f"--ready-path {settings.ready_path} has not passed yet"
        logger.warning(
            "%s; serving all the same, since the slot is empty and the release is not new", problem
        )
    finally:
        asking.cancel()
        hurried.cancel()


async def _ask_until_ready(intake: Intake, settings: Settings, deadline: float) -> None:
    """Return on a 2xx. A 503 means not yet, so ask again until `deadline`; anything else is a failure."""
    while not 200 <= (status := await _ask(intake, settings)) < 300:
        if status != 503 or time.monotonic() + _RETRY_DELAY > deadline:
            hint = "; if the app checks the Host header, give --ready-host" if status == 400 else ""
            raise StartupError(f"--ready-path {settings.ready_path} answered {status or 'nothing'}{hint}")
        await asyncio.sleep(_RETRY_DELAY)


async def _ask(intake: Intake, settings: Settings) -> int:
    ours, theirs = socket.socketpair()
    intake.adopt_own(theirs)
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    try:
        request = (
            f"GET {settings.ready_path} HTTP/1.1\r\nHost: {settings.ready_host}\r\nConnection: close\r\n\r\n"
        )
        writer.write(request.encode())
        status_line = await reader.readline()
        while await reader.read(65536):
            pass
    finally:
        writer.close()
    return int(status_line[9:12] or 0)
