"""A FastAPI app with heavy routes and heavy functions."""

import asyncio
import json
import os
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import StreamingResponse

from supervisor import cluster, offload
from tests.support.sample import hold_the_gil, note, wait_for_file


async def own():
    note("owner")


@asynccontextmanager
async def lifespan(app):
    if cluster.worker.slot < 0 and os.environ.get("BREAK_POOL") and Path(os.environ["BREAK_POOL"]).exists():
        raise RuntimeError("no pool today")
    async with cluster.singleton("job", own):
        yield {"born_in": os.getpid()}


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def in_a_task_of_its_own(request, call_next):
    return await call_next(request)


def where(request):
    return {"pid": os.getpid(), "nice": os.nice(0), "born_in": request.state.born_in}


@app.get("/light")
async def light(request: Request):
    return where(request)


@app.api_route("/users/{name}/report", methods=["GET", "POST"])
async def report(request: Request, name: str, seconds: float = 0):
    note("report")
    time.sleep(seconds)  # The line to blame.
    return where(request)


@app.get("/users/me/report")
async def own_report(request: Request):
    return where(request)


app.router.routes.insert(0, app.router.routes.pop())


@app.get("/child")
async def child():
    async def compute():
        hold_the_gil(0.3)

    await asyncio.gather(compute())


@app.get("/heavy/events")
async def events():
    async def until_drain():
        yield b"first "
        await cluster.worker.wait_for_drain()
        yield b"last"

    return StreamingResponse(until_drain())


@app.get("/json")
async def parse():
    text = "[" + "1.5," * 7_500_000 + "1]"
    await asyncio.sleep(0.05)
    return len(json.loads(text))  # The C call to blame.


@app.get("/threaded")
def threaded(seconds: float = 0, gate: str = ""):
    note("threaded")
    hold_the_gil(seconds)
    while gate and not Path(gate).exists():
        threading.Event().wait(0.01)


@app.get("/wait")
@app.get("/heavy/wait")
async def wait(request: Request, gate: str):
    note("waiting")
    await wait_for_file(gate)
    return where(request)


@app.post("/heavy/upload")
async def upload(request: Request, gate: str = "/"):
    await wait_for_file(gate)
    return sum([len(chunk) async for chunk in request.stream()])


@app.get("/heavy/export")
async def export(chunks: int):
    async def rows():
        for _ in range(chunks):
            yield bytes(65536)

    return StreamingResponse(rows())


@app.get("/heavy/background")
async def background(tasks: BackgroundTasks, gate: str):
    async def later():
        await wait_for_file(gate)
        note("background")

    tasks.add_task(later)


@app.get("/heavy/fail")
async def fail():
    raise ValueError("the report is broken")


@app.get("/heavy/crash")
async def crash():
    note("crash")
    os._exit(9)


@app.post("/scenario/{name}")
async def scenario(name: str):
    from tests.offload.apps import scenarios

    await getattr(scenarios, name)()


@app.get("/call")
async def call(seconds: float = 0, gate: str = "/"):
    note("calling")
    await wait_for_file(gate)
    try:
        await offload.run(time.sleep, seconds)
        return await offload.run(os.getpid)
    except offload.OffloadError as error:
        return f"{type(error).__name__}: {error}"
