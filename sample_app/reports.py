"""A route that computes on the event loop. `--offload '/reports/*'` moves it, with no change here."""

import os
import time

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from supervisor import cluster

_CPU_SECONDS = 0.05


async def report(request: Request) -> Response:
    total, end = 0, time.thread_time() + _CPU_SECONDS
    while time.thread_time() < end:
        total += sum(number * number for number in range(1000))
    return JSONResponse(
        {"id": request.path_params["id"], "total": total, "slot": cluster.worker.slot, "pid": os.getpid()}
    )
