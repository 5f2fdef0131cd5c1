import os

import socketio

hub = socketio.AsyncServer(async_mode="asgi", transports=["websocket"])
app = socketio.ASGIApp(hub)


@hub.event
async def echo(sid, data):
    return os.getpid(), data


@hub.event
async def disconnect(sid, reason):
    print("left", flush=True)
