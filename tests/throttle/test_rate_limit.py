import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor import cluster, throttle
from tests.cluster.backends import eventually, move_to_redis


async def ok(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})


async def call(app, client="192.0.2.1", **scope):
    """The first message of the response."""
    sent = []

    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        sent.append(message)

    await app({"type": "http", "path": "/", "client": (client, 1)} | scope, receive, send)
    return sent[0]


async def status(app, client="192.0.2.1", **scope):
    return (await call(app, client, **scope))["status"]


def test_p8_exactly_5_of_100_concurrent_requests_pass_on_4_workers(serve, state_flags):
    server = serve("tests.cluster.app:limited", *state_flags, "--ready-path", "/whoami", workers=4)
    server.wait_settled(4)
    with ThreadPoolExecutor(100) as pool:
        statuses = Counter(pool.map(lambda _: server.request("/whoami")[0], range(100)))
    assert statuses == {200: 5, 429: 95}
    server.command("reload")
    assert server.request("/whoami")[0] == 429


async def test_a_refusal_says_when_to_retry(backend):
    app = throttle.RateLimit(ok, "2/hour")
    assert [await status(app) for _ in range(3)] == [200, 200, 429]
    assert 3500 < int(dict((await call(app))["headers"])[b"retry-after"]) <= 3601
    assert await status(app, "192.0.2.2") == 200
    assert await status(throttle.RateLimit(ok, "2/hour", name="other")) == 200


async def test_refused_requests_do_not_prolong_the_wait(backend):
    app = throttle.RateLimit(ok, "1/second")
    assert await asyncio.gather(status(app), status(app)) == [200, 429]

    async def passes():
        return await status(app) == 200

    await eventually(passes)


async def test_keys_and_exemptions(backend):
    async def by_path(scope):
        return None if scope["path"] == "/health" else scope["path"]

    app = throttle.RateLimit(ok, "1 per 10 minutes", key=by_path)
    paths = ["/health", "/health", "/a", "/b" * 5000, "/a"]
    assert [await status(app, path=path) for path in paths] == [200, 200, 200, 200, 429]
    assert await status(app, type="lifespan") == 200


async def test_websockets_are_refused_before_the_handshake(backend):
    app = throttle.RateLimit(ok, "1/minute")
    await call(app)
    assert await call(app, type="websocket") == {"type": "websocket.close"}
    denial = await call(app, type="websocket", extensions={"websocket.http.response": {}})
    assert (denial["type"], denial["status"]) == ("websocket.http.response.start", 429)


async def test_p9_many_clients_fill_only_their_own_budget(backend, caplog):
    app = throttle.RateLimit(ok, "1/hour")
    statuses = await asyncio.gather(*(status(app, str(number)) for number in range(4000)))
    assert set(statuses[:1000]) == {200}
    assert statuses[-1] == 503
    assert caplog.text.count("--rate-limit-memory") == 1
    assert await status(app, "0") == 429
    assert await status(throttle.RateLimit(ok, "1/hour", on_error="allow"), "newcomer") == 200
    await cluster.state.set("still room", bytes(100_000))
    assert await cluster.state.keys() == ["still room"]


@pytest.mark.outside
async def test_an_outage_refuses_unless_told_to_allow(redis_server):
    with cluster.local():
        move_to_redis(redis_server.url)
        redis_server.kill()
        assert await status(throttle.RateLimit(ok, "1/hour")) == 503
        assert await status(throttle.RateLimit(ok, "1/hour", on_error="allow")) == 200


@pytest.mark.parametrize(
    ("client", "key"),
    [
        (("192.0.2.1", 1), "192.0.2.1"),
        (("::ffff:192.0.2.1", 1), "192.0.2.1"),
        (("2001:db8::1:2:3:4", 1), "2001:db8::/64"),
        (None, ""),
    ],
)
def test_the_default_key(client, key):
    assert throttle.client_address({"client": client}) == key


@pytest.mark.parametrize("rate", ["", "5", "0/minute", "5/0s", "5/fortnight", "-1/hour", "9999999/day", 5])
def test_a_bad_rate_is_refused_at_once(rate):
    with pytest.raises(ValueError, match="invalid rate"):
        throttle.RateLimit(ok, rate)
