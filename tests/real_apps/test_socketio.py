import asyncio

import pytest

from tests.real_apps.needs import need

pytestmark = pytest.mark.outside


async def test_the_client_comes_back_by_itself_after_a_reload(serve_real):
    socketio = need("socketio", "aiohttp")
    server = serve_real("socketio_site:app", workers=2)
    client = socketio.AsyncClient(reconnection_delay=0.05, randomization_factor=0, handle_sigint=False)
    connections = asyncio.Queue()
    client.on("connect", lambda: connections.put_nowait(True))
    data = {"text": "café", "binary": bytes(range(256)) * 100}

    async def answering_pid():
        await asyncio.wait_for(connections.get(), 20)
        pid, echoed = await client.call("echo", data, timeout=20)
        assert echoed == data
        return pid

    await client.connect(server.url, transports=["websocket"], wait_timeout=20)
    try:
        before = await answering_pid()
        await asyncio.to_thread(server.command, "reload")
        after = await answering_pid()
        serving = {worker.pid for worker in await asyncio.to_thread(server.wait_settled, 2)}
        assert serving & {before, after} == {after}
        assert "left" in server.output
    finally:
        await client.shutdown()
