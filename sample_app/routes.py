import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles

from sample_app import faults
from sample_app.live import PAGES, live
from sample_app.reports import report
from sample_app.same_origin import require_same_origin
from supervisor import cluster, throttle

_STATIC = Path(__file__).with_name("static")
_COOKIE = "visitor"
_MAX_ROWS = 10_000_000
_ROWS_PER_CHUNK = 1000


async def page(request: Request) -> Response:
    policy = "default-src 'self'; img-src data:; frame-ancestors 'none'"
    # Never from the cache, or a browser that has lost its cookie would not get another.
    headers = {"content-security-policy": policy, "cache-control": "no-store"}
    response = FileResponse(_STATIC / "index.html", headers=headers)
    if _COOKIE not in request.cookies:
        response.set_cookie(_COOKIE, secrets.token_urlsafe(), httponly=True)
    return response


async def worker(request: Request) -> Response:
    controls = {"faults": request.app.state.faults, "overload": throttle.overload_switch()}
    return JSONResponse({"slot": cluster.worker.slot, "pid": os.getpid(), **controls})


async def counter(request: Request) -> Response:
    if request.method == "POST":
        require_same_origin(request)
        count = await cluster.state.incr("counter")
        await cluster.publish(PAGES, {"count": count})
    else:
        count = await cluster.state.get("counter", 0)
    return JSONResponse({"count": count, "slot": cluster.worker.slot, "pid": os.getpid()})


async def export(request: Request) -> Response:
    given = request.query_params.get("rows", "1000000")
    if not (given.isdecimal() and len(given) < 10 and int(given) <= _MAX_ROWS):
        return PlainTextResponse(f"rows must be a number from 0 to {_MAX_ROWS}\n", 400)
    headers = {"content-disposition": 'attachment; filename="squares.csv"'}
    return StreamingResponse(_squares(int(given)), media_type="text/csv", headers=headers)


async def _squares(rows: int) -> AsyncIterator[str]:
    yield "number,square\n"
    for start in range(0, rows, _ROWS_PER_CHUNK):
        yield "".join(f"{n},{n * n}\n" for n in range(start, min(start + _ROWS_PER_CHUNK, rows)))
        # A client that keeps up never makes the stream wait, and other requests need a turn.
        await asyncio.sleep(0)


async def unavailable(request: Request, error: Exception) -> Response:
    return PlainTextResponse("The shared state is unavailable.\n", 503, {"retry-after": "1"})


def create_app() -> Starlette:
    with_faults = os.environ.get("SAMPLE_APP_FAULTS") == "1"
    routes: list[BaseRoute] = [
        Route("/", page),
        Route("/worker", worker),
        Route("/counter", counter, methods=["GET", "POST"]),
        Route("/export.csv", export),
        Route("/reports/{id}", report),
        WebSocketRoute("/live", live),
        Mount("/static", StaticFiles(directory=_STATIC)),
        *(faults.ROUTES if with_faults else []),
    ]
    admission = Middleware(throttle.Admission, cookie=_COOKIE, exempt=["POST /faults/overload/*"])
    app = Starlette(routes=routes, middleware=[admission])
    app.add_exception_handler(cluster.Unavailable, unavailable)
    app.state.faults = with_faults
    return app
