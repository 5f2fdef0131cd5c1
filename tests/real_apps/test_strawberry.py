import asyncio

import httpx
import pytest

from tests.real_apps.needs import need

pytestmark = pytest.mark.outside


@pytest.mark.parametrize("subprotocol", ["graphql-transport-ws", "graphql-ws"])
async def test_a_subscription_is_closed_by_a_reload_and_can_be_renewed(serve_real, subprotocol):
    gql = need("gql", "strawberry")
    from gql.transport.exceptions import TransportError
    from gql.transport.websockets import WebsocketsTransport

    # Strawberry logs a traceback of its own when a result meets a socket that is closing.
    server = serve_real("strawberry_site:app", complaints="(?i:kill)|ERROR")

    async def subscribe():
        url = f"ws://{server.addresses[0]}"
        transport = WebsocketsTransport(url, subprotocols=[subprotocol], connect_args={"proxy": None})
        async with gql.Client(transport=transport) as session:
            async for result in session.subscribe(gql.gql("subscription { pid }")):
                yield result["pid"]

    pids = subscribe()
    before = await anext(pids)
    await asyncio.to_thread(server.command, "reload")
    with pytest.raises(TransportError) as closed:
        async for pid in pids:
            assert pid == before
    assert "1012" in repr((closed.value, closed.value.__cause__))
    [worker] = await asyncio.to_thread(server.wait_settled, 1)
    assert "unsubscribed" in server.output

    pids = subscribe()
    assert await anext(pids) == worker.pid != before
    await pids.aclose()
    answer = httpx.post(server.url, json={"query": "{ pid }"}, trust_env=False)
    assert answer.json() == {"data": {"pid": worker.pid}}
