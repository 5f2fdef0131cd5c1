"""An app that can be made to do whatever the lifecycle must cope with. `Project` writes releases of it."""

import asyncio
import contextlib
import ctypes
import json
import os
import time
from pathlib import Path

from supervisor import cluster, offload

_leaked = []


def note(event):
    if path := os.environ.get("NOTES"):
        with open(path, "a") as file:
            file.write(f"{event} {os.getpid()}\n")


def hold_the_gil(seconds):
    # A PyDLL call keeps the GIL, and system() sleeps on through signals.
    ctypes.PyDLL(None).system(b"exec sleep %f" % seconds)


async def wait_for_file(path):
    while not Path(path).exists():
        await asyncio.sleep(0.01)


def job(size):
    return os.getpid(), bytes(size)


def hold_buffers(gate, *buffers):
    while not Path(gate).exists():
        time.sleep(0.01)


async def queue_buffers(gate):
    """Returns the status."""
    with contextlib.ExitStack() as stack:
        try:
            await offload.run(
                hold_buffers, gate, *[stack.enter_context(offload.SharedBuffer(1)) for _ in range(4)]
            )
        except offload.PoolFull:
            note("pool-full")
            return 503
    return 200


async def respond(send, status, body):
    await send({"type": "http.response.start", "status": status})
    await send({"type": "http.response.body", "body": body})


def build(version, startup=None, shutdown=None, ready=lambda: 200):
    async def lifespan(receive, send):
        await receive()
        try:
            if startup:
                await startup()
        except Exception as error:
            await send({"type": "lifespan.startup.failed", "message": repr(error)})
            return
        note("startup")
        await send({"type": "lifespan.startup.complete"})
        await receive()
        if shutdown:
            await shutdown()
        note("shutdown")
        await send({"type": "lifespan.shutdown.complete"})

    async def websocket(path, argument, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        note(f"opened-{argument}")
        await send({"type": "websocket.send", "text": str(os.getpid())})
        if path == "/large":
            await send({"type": "websocket.send", "bytes": bytes(int(argument))})
        count = 0
        while (await receive())["type"] == "websocket.receive":
            count += 1
            await asyncio.sleep(0.005 * (path == "/tally"))
        note(f"tally-{argument}-{count}")

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            return await lifespan(receive, send)
        path, argument = scope["path"], scope["query_string"].decode()
        if scope["type"] == "websocket":
            return await websocket(path, argument, receive, send)
        if path in ("/refuse", "/large"):
            return await respond(send, 413 if path == "/refuse" else 200, bytes(int(argument or 0)))
        if path == "/buffers":
            return await respond(send, await queue_buffers(argument), b"")
        size = 0
        while True:
            message = await receive()
            size += len(message.get("body", b""))
            if not message.get("more_body"):
                break
        if path == "/fail_midway":
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": b"first\n", "more_body": True})
            raise LookupError("midway")
        if path == "/stream":
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": b"first\n", "more_body": True})
            await wait_for_file(argument)
            return await send(
                {"type": "http.response.body", "body": b"draining=%r\n" % cluster.worker.draining}
            )
        if path == "/block":
            note("blocking")
            time.sleep(float(argument))
        elif path == "/gil":
            note("blocking")
            hold_the_gil(float(argument))
        elif path == "/leak":
            _leaked.append(os.urandom(1024) * 1024 * int(argument))
        elif path == "/wait":
            await wait_for_file(argument)
        elif path == "/count":
            await cluster.state.incr("count")
        elif path == "/abort":
            os.abort()
        answer = {"version": version, "pid": os.getpid(), "size": size, "client": scope["client"]}
        if path == "/env":
            answer["value"] = os.environ.get(argument)
        elif path == "/job":
            answer["job"], _ = await offload.run(job, int(argument or 0))
        await respond(send, ready() if path == "/ready" else 200, json.dumps(answer).encode())
        if path == "/background":
            await wait_for_file(argument)
            note("background")
        return None

    return app
