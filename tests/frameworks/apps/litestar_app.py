import hashlib

from litestar import Litestar, Request, Response, WebSocket, get, post, websocket
from litestar.background_tasks import BackgroundTask
from litestar.datastructures import MutableScopeHeaders
from litestar.response import File, Stream

from tests.frameworks.apps import common


def stamp(app):
    async def stamped(scope, receive, send):
        async def send_stamped(message):
            if message["type"] == "http.response.start":
                MutableScopeHeaders.from_message(message)["x-middleware"] = "yes"
            await send(message)

        await app(scope, receive, send_stamped)

    return stamped


def start(app):
    app.state.greeting = "hello"


@get("/hello/{name:str}", sync_to_thread=True)
def hello(request: Request) -> list[str]:
    return [request.app.state.greeting, request.path_params["name"], request.query_params["q"]]


@get("/events")
async def events() -> list[str]:
    return common.events


@get("/release")
async def release() -> None:
    common.release()


@get("/stream")
async def stream() -> Stream:
    return Stream(common.two_parts())


@get("/silent")
async def silent() -> Stream:
    return Stream(common.silent_after_one_part())


@get("/job")
async def job() -> Response:
    return Response("", background=BackgroundTask(common.start_job()))


@get("/file")
async def file() -> File:
    return File(common.__file__)


@post("/upload", status_code=200)
async def upload(request: Request) -> str:
    if request.content_type[0] == "multipart/form-data":
        return hashlib.sha256(await (await request.form())["file"].read()).hexdigest()
    return hashlib.sha256(await request.body()).hexdigest()


@websocket("/socket")
async def talk(socket: WebSocket) -> None:
    await socket.accept()
    while (text := await socket.receive_text()) != "bye":
        await socket.send_text(text)
    await socket.close(4000)


app = Litestar(
    [hello, events, release, stream, silent, job, file, upload, talk], middleware=[stamp], on_startup=[start]
)
