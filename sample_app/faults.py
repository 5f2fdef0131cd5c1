"""Ways to hurt the server on purpose. These routes exist only with SAMPLE_APP_FAULTS=1."""

import os
import signal
import time

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sample_app.same_origin import require_same_origin
from supervisor import cluster, throttle

_BLOCK_SECONDS = 5


async def crash(request: Request) -> Response:
    require_same_origin(request)
    return _name_the_victim(BackgroundTask(os.kill, os.getpid(), signal.SIGKILL))


async def block(request: Request) -> Response:
    require_same_origin(request)
    time.sleep(_BLOCK_SECONDS)
    return _name_the_victim()


async def overload(request: Request) -> Response:
    require_same_origin(request)
    try:
        await throttle.set_overload(request.path_params["position"])
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    return JSONResponse({"overload": throttle.overload_switch()})


def _name_the_victim(afterwards: BackgroundTask | None = None) -> Response:
    return JSONResponse({"slot": cluster.worker.slot, "pid": os.getpid()}, background=afterwards)


ROUTES = [
    Route("/faults/crash", crash, methods=["POST"]),
    Route("/faults/block", block, methods=["POST"]),
    Route("/faults/overload/{position}", overload, methods=["POST"]),
]
