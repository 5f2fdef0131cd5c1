"""Asks --ready-path of this worker's own app, over a real connection that nobody else can reach."""

import asyncio
import socket
import time

from supervisor.settings import Settings, StartupError
from supervisor.worker.connections.intake import Intake

_RETRY_DELAY = 0.1


async def await_ready_path(intake: Intake, settings: Settings, deadline: float) -> None:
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
