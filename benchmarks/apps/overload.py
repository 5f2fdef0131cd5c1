"""An app whose every request costs the same CPU time, with and without admission control."""

import os
import time

from benchmarks.apps.roster import lifespan

WORK_SECONDS = 0.005


async def plain(scope, receive, send) -> None:
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
        return
    end = time.thread_time() + WORK_SECONDS
    while time.thread_time() < end:
        pass
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"%d" % os.getpid()})
