import hashlib
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute

from tests.frameworks.apps import common


@asynccontextmanager
async def lifespan(app):
    yield {"greeting": "hello"}


async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-middleware"] = "yes"
    return response


def hello(request):
    return JSONResponse([request.state.greeting, request.path_params["name"], request.query_params["q"]])


async def release(request):
    common.release()
    return Response()


async def upload(request):
    return PlainTextResponse(hashlib.sha256(await request.body()).hexdigest())


async def socket(websocket):
    await websocket.accept()
    while (text := await websocket.receive_text()) != "bye":
        await websocket.send_text(text)
    await websocket.close(4000)


app = Starlette(
    lifespan=lifespan,
    middleware=[Middleware(BaseHTTPMiddleware, dispatch=stamp)],
    routes=[
        Route("/hello/{name}", hello),
        Route("/events", lambda _: JSONResponse(common.events)),
        Route("/release", release),
        Route("/stream", lambda _: StreamingResponse(common.two_parts())),
        Route("/silent", lambda _: StreamingResponse(common.silent_after_one_part())),
        Route("/job", lambda _: Response(background=BackgroundTask(common.start_job()))),
        Route("/file", lambda _: FileResponse(common.__file__)),
        Route("/upload", upload, methods=["POST"]),
        WebSocketRoute("/socket", socket),
    ],
)
