"""The app behind the tests on real workers. `/NAME?ARGUMENT` runs an action; `/on/SLOT/...` picks the worker.

What must be seen from outside the shared state goes into files in the folder that FOLDER names.
"""

import asyncio
import fcntl
import json
import os
import signal
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route, WebSocketRoute

from supervisor import cluster, throttle
from supervisor.cluster import state

FOLDER = Path(os.environ.get("FOLDER", "/nonexistent"))
ACTIONS = {}
held = AsyncExitStack()


def record(name, *entry):
    with open(FOLDER / name, "a") as file:
        file.write(json.dumps(entry) + "\n")


@contextmanager
def witnessed(name, places=1):
    """The kernel's own locks show whether more than `places` live processes are ever inside."""
    for place in range(places):
        with open(FOLDER / f"{name}-{place}.lock", "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield
            return
    record("overlaps", name)
    yield


def action(function):
    ACTIONS[function.__name__] = function
    return function


@action
async def whoami(_):
    return {"slot": cluster.worker.slot, "pid": os.getpid(), "id": cluster.worker.id}


@action
async def incr(key):
    return await state.incr(key)


@action
async def get(key):
    return await state.get(key)


@action
async def ask(worker_id):
    return await cluster.ask(worker_id, "whoami")


@action
async def hold(name):
    """Take a lock and keep it."""
    return (await cluster.lock(name).__aenter__()).token


@action
async def take(name):
    async with cluster.lock(name) as turn:
        return turn.token


@action
async def is_free(name):
    try:
        async with cluster.lock(name, timeout=0):
            return True
    except cluster.WaitTimeout:
        return False


@action
async def hold_until_lost(name):
    async def keep():
        try:
            async with cluster.lock(name) as turn:
                taken.set_result(turn.token)
                await asyncio.Future()
        except cluster.LeaseLost:
            record("lost", name)

    taken = asyncio.Future()
    held.callback(asyncio.create_task(keep()).cancel)
    return await taken


@action
async def work(_):
    """One of each kind of update. Returns the values that they wrote."""
    counted = await state.incr("counted")
    async with cluster.lock("total"):
        with witnessed("lock"):
            locked = await state.get("locked", 0) + 1
            await state.set("locked", locked)
    async with cluster.semaphore("db", 2):
        with witnessed("semaphore", 2):
            await asyncio.sleep(0.001)
    while True:
        old = await state.get("swapped", cluster.MISSING)
        swapped = 1 if old is cluster.MISSING else old + 1
        if await state.compare_and_set("swapped", old, swapped):
            return {"counted": counted, "locked": locked, "swapped": swapped}


@action
async def broadcast(argument):
    count, size = map(int, argument.split(","))
    for number in range(count):
        await cluster.publish("chat", [number, "x" * size])


@action
async def flood(mebibytes):
    for _ in range(int(mebibytes)):
        await cluster.publish("flood", bytes(1024**2))


@action
async def count_flood(_):
    async def count():
        received = 0
        try:
            async for _ in messages:
                received += 1
        except cluster.SubscriberOverflow:
            record("overflows", received)

    messages = await held.enter_async_context(cluster.subscribe("flood"))
    held.callback(asyncio.create_task(count()).cancel)


@action
async def fork(_):
    if (pid := os.fork()) == 0:
        try:
            cluster.blocking.state.incr("n")
        except cluster.NotAttached as error:
            record("child", str(error))
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


async def run_action(request):
    name, argument = request.path_params["name"], request.url.query
    if "slot" in request.path_params:
        return JSONResponse(await cluster.ask(request.path_params["slot"], name, argument, timeout=30))
    return JSONResponse(await ACTIONS[name](argument))


def in_thread(request):
    with cluster.blocking.lock("thread"):
        return JSONResponse(cluster.blocking.state.incr("n"))


async def chat(socket):
    async def relay():
        async for message in messages:
            await socket.send_json(message)

    async with cluster.subscribe("chat") as messages:
        await socket.accept()
        await socket.send_json(os.getpid())
        relaying = asyncio.create_task(relay())
        await socket.receive()
        relaying.cancel()


async def migrate():
    record("migrations", os.getpid())
    await asyncio.sleep(0.2)
    if (FOLDER / "migration raises").exists():
        raise KeyError("no such column")
    if (FOLDER / "migration dies").exists():
        os.kill(os.getpid(), signal.SIGKILL)


async def schedule():
    with witnessed("scheduler"):
        record("owners", os.getpid())
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.05)


@asynccontextmanager
async def lifespan(app):
    async with held:
        if "JOBS" in os.environ:
            await cluster.once("migrate", migrate, version=os.environ["JOBS"] or None)
            await held.enter_async_context(cluster.singleton("scheduler", schedule))
            if (FOLDER / "start-up fails").exists():
                await cluster.state.get("round trip")
                raise KeyError("a bad release")
        for name, function in ACTIONS.items():
            await held.enter_async_context(cluster.answer(name, function))
        yield


routes = [
    Route("/thread", in_thread),
    Route("/{name}", run_action),
    Route("/on/{slot:int}/{name}", run_action),
]
app = Starlette(routes=[*routes, WebSocketRoute("/chat", chat)], lifespan=lifespan)
limited = throttle.RateLimit(app, "5/minute")
