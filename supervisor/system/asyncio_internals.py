"""What asyncio has no public call for."""

import asyncio

set_running_loop = asyncio._set_running_loop
"""Makes this thread seem to run another loop, or none. Every third-party event loop depends on it too."""


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
