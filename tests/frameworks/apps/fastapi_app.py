import hashlib
from contextlib import asynccontextmanager

from fastapi import BackgroundTasks, FastAPI, Request, WebSocket
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse

from tests.frameworks.apps import common


@asynccontextmanager
async def lifespan(app):
    yield {"greeting": "hello"}


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-middleware"] = "yes"
    return response


@app.get("/hello/{name}")
def hello(request: Request, name: str, q: str):
    return [request.state.greeting, name, q]


@app.get("/events")
async def events():
    return common.events


@app.get("/release")
async def release():
    common.release()


@app.get("/stream")
async def stream():
    return StreamingResponse(common.two_parts())


@app.get("/silent")
async def silent():
    return StreamingResponse(common.silent_after_one_part())


@app.get("/job")
async def job(tasks: BackgroundTasks):
    tasks.add_task(common.start_job())


@app.get("/file")
async def file():
    return FileResponse(common.__file__)


@app.post("/upload")
async def upload(request: Request):
    return PlainTextResponse(hashlib.sha256(await request.body()).hexdigest())


@app.websocket("/socket")
async def socket(websocket: WebSocket):
    await websocket.accept()
    while (text := await websocket.receive_text()) != "bye":
        await websocket.send_text(text)
    await websocket.close(4000)
