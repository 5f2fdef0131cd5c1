"""An app that can be made to do whatever the lifecycle must cope with. `Project` writes releases of it."""

import asyncio
import ctypes
import json
import os
import time
from pathlib import Path

from supervisor import cluster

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

    async def websocket(receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": str(os.getpid())})
        while (await receive())["type"] == "websocket.receive":
            pass

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            return await lifespan(receive, send)
        if scope["type"] == "websocket":
            return await websocket(receive, send)
        size = 0
        while True:
            message = await receive()
            size += len(message.get("body", b""))
            if not message.get("more_body"):
                break
        path, argument = scope["path"], scope["query_string"].decode()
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
        elif path == "/abort":
            os.abort()
        answer = {"version": version, "pid": os.getpid(), "size": size, "client": scope["client"]}
        if path == "/env":
            answer["value"] = os.environ.get(argument)
        await send({"type": "http.response.start", "status": ready() if path == "/ready" else 200})
        await send({"type": "http.response.body", "body": json.dumps(answer).encode()})
        if path == "/background":
            await wait_for_file(argument)
            note("background")
        return None

    return app
