"""The page's WebSocket: chat lines and counter changes, from whichever worker they happened in."""

import asyncio
import os
from contextlib import suppress

from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from sample_app.same_origin import is_same_origin
from supervisor import cluster

PAGES = "pages"
_LONGEST_LINE = 500


async def live(socket: WebSocket) -> None:
    if not is_same_origin(socket):
        await socket.close()
        return
    await socket.accept()
    code = status.WS_1008_POLICY_VIOLATION
    try:
        async with cluster.subscribe(PAGES) as events, asyncio.TaskGroup() as group:
            count = await cluster.state.get("counter", 0)
            await socket.send_json({"joined": cluster.worker.slot, "pid": os.getpid(), "count": count})
            relay = group.create_task(_relay(events, socket))
            await _publish_lines(socket)
            relay.cancel()
    except* cluster.SubscriberOverflow, cluster.Unavailable:
        code = status.WS_1013_TRY_AGAIN_LATER
    except* WebSocketDisconnect:
        pass
    if socket.client_state == socket.application_state == WebSocketState.CONNECTED:
        with suppress(WebSocketDisconnect):
            await socket.close(code)


async def _relay(events: cluster.Subscription, socket: WebSocket) -> None:
    async for event in events:
        await socket.send_json(event)


async def _publish_lines(socket: WebSocket) -> None:
    """Until the client leaves or sends something that is not a chat line."""
    while (line := (await socket.receive()).get("text")) and len(line) <= _LONGEST_LINE:
        await cluster.publish(PAGES, {"text": line, "slot": cluster.worker.slot})
