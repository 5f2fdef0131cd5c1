import asyncio
import os
import random
import time

import pytest
from starlette.testclient import TestClient

from supervisor import cluster, throttle
from supervisor.throttle.admission import filters
from supervisor.throttle.admission import messages as wire
from supervisor.throttle.admission.in_master import Admissions
from supervisor.throttle.admission.in_worker import recent_users
from tests.cluster.backends import eventually
from tests.throttle.app import site

SECOND = 10**9


@pytest.fixture(autouse=True)
def local():
    with cluster.local():
        yield


@pytest.fixture
def clock(monkeypatch):
    """Seconds, starting in the last second of a minute."""
    seconds = [659]
    monkeypatch.setattr(filters, "monotonic_ns", lambda: seconds[0] * SECOND)
    return seconds


async def obedient(scope, receive, send):
    """Does what the scope says."""
    time.sleep(scope.get("block", 0))
    if before := scope.get("before"):
        await before.wait()
    head = "http.response.start" if scope["type"] == "http" else "websocket.accept"
    await send({"type": head, "status": 200, "headers": iter(scope.get("answer", []))})
    if after := scope.get("after"):
        await after.wait()


async def call(app, token=None, **scope):
    sent = []

    async def receive():
        return {"type": "websocket.connect"}

    async def send(message):
        sent.append(message)

    headers = [(b"cookie", b"a=1"), (b"cookie", f"b=2; id={token}".encode())] if token else []
    await app({"type": "http", "method": "GET", "path": "/", "headers": headers} | scope, receive, send)
    return sent[0]


async def status(app, token=None, **scope):
    return (await call(app, token, **scope)).get("status")


def guarded(**options):
    return throttle.Admission(obedient, **{"cookie": "id", "max_lag": None} | options)


async def test_a_user_is_known_for_a_full_15_minutes_after_the_last_request(clock):
    app = guarded()
    await call(app, "ada"), await call(app, "bob")
    await throttle.set_overload("on")
    clock[0] += 15 * 60
    assert await status(app, "ada") == 200
    clock[0] += 1
    assert [await status(app, name) for name in ["ada", "bob"]] == [200, 503]
    for _ in range(40):  # Twice round the ring.
        clock[0] += 60
        assert [await status(app, name) for name in ["ada", "bob"]] == [200, 503]


async def test_a_refusal_says_when_to_retry_and_makes_nobody_known():
    app = guarded(exempt=["/health", "POST /hooks/*"])
    await throttle.set_overload("on")
    assert throttle.overload_switch() == "on"
    assert 5 <= int(dict((await call(app, "eve"))["headers"])[b"retry-after"]) <= 15
    assert await status(app, "eve", path="/api/health", root_path="/api") == 200
    assert await status(app, "eve", path="/hooks/pay", method="POST") == 200
    assert await status(app, "eve", path="/hooks/pay") == 503
    assert [await status(app, "eve"), await status(app)] == [503, 503]
    assert await call(app, "eve", type="websocket") == {"type": "websocket.close"}
    assert await status(guarded(exempt=lambda scope: True)) == 200


async def test_an_issued_token_is_known():
    async def second_cookie(scope):
        return dict(scope["headers"]).get(b"cookie", b"").rpartition(b"id=")[2]

    for name, app in [("ada", guarded()), ("bob", guarded(cookie=None, key=second_cookie))]:
        answer = [(b"Set-Cookie", f"id={name}; Path=/; Max-Age=0600".encode())]
        assert (await call(app, answer=answer))["headers"] == answer
    await call(app, answer=[(b"set-cookie", b"id=gone; Max-Age=0")])
    await call(guarded(), answer=[(b"set-cookie", b"other=eve")])
    await throttle.set_overload("on")
    assert [await status(app, name) for name in ["ada", "bob", "gone", "eve"]] == [200, 200, 503, 503]

    by_header = guarded(cookie=None, header="Authorization")
    assert await status(by_header, headers=[(b"authorization", b"Bearer 7")]) == 503
    await throttle.remember("Bearer 7")
    assert await status(by_header, headers=[(b"authorization", b"Bearer 7")]) == 200


async def test_an_open_websocket_keeps_its_user_known(clock, monkeypatch):
    monkeypatch.setattr(recent_users, "_REFRESH_INTERVAL", 0.01)
    app, users = guarded(), recent_users.recent_users()
    socket = asyncio.create_task(call(app, "ada", type="websocket", after=(closed := asyncio.Event())))

    async def is_fresh():
        return users.age(b"ada") == 0

    for _ in range(3):
        await eventually(is_fresh)
        clock[0] += 14 * 60
    await throttle.set_overload("on")
    assert await status(app, "ada") == 200
    closed.set()
    await socket
    assert not users.present


async def test_requests_in_flight_overload_until_well_below_the_limit():
    app = guarded(max_in_flight=8, cooldown=0.01)
    await call(app, "ada")
    gates = [asyncio.Event() for _ in range(8)]
    streams = [asyncio.create_task(call(app, after=gates[-1])) for _ in range(20)]
    slow = [asyncio.create_task(status(app, before=gate)) for gate in gates]
    await asyncio.sleep(0)
    assert [await status(app, "eve"), await status(app, "ada")] == [503, 200]
    gates[0].set()
    await asyncio.sleep(0.05)
    assert await status(app, "eve") == 503
    gates[1].set()

    async def admits():
        return await status(app, "eve") == 200

    await eventually(admits)
    for gate in gates:
        gate.set()
    assert await asyncio.gather(*slow) == [200] * 8
    await asyncio.gather(*streams)


async def test_one_long_stall_refuses_nobody():
    app = guarded(max_lag=0.3)
    assert await asyncio.gather(status(app, block=0.5), status(app), status(app)) == [200] * 3


async def test_a_job_that_computes_in_slices_refuses_nobody():
    async def compute():
        while True:
            time.sleep(0.005)
            await asyncio.sleep(0)

    app, job = guarded(max_lag=2), asyncio.create_task(compute())
    for _ in range(10):
        assert await asyncio.gather(*(status(app) for _ in range(20))) == [200] * 20
    job.cancel()


async def test_known_users_go_ahead_of_newcomers_on_a_late_loop():
    app, order = guarded(max_lag=60), []
    await call(app, "ada")

    async def visit(name):
        order.append((name, await status(app, name, block=0.01)))

    await asyncio.gather(*map(visit, ["ada", "new", "ada", "newer", "ada"]))
    assert order == [(name, 200) for name in ["ada", "ada", "ada", "new", "newer"]]


def test_a_test_client_may_use_a_loop_for_each_request():
    client = TestClient(throttle.Admission(site, cookie="session", max_lag=60))
    client.get("/login")
    asyncio.run(throttle.set_overload("on"))
    assert client.get("/pid").status_code == 200
    client.cookies.clear()
    assert client.get("/pid").status_code == 503


def test_under_1_percent_pass_even_if_each_minute_has_500_000_other_users(clock):
    """The filters are random bits, at least as dense as that many users make them."""
    share = 1 - (1 - 1 / (8 * wire.FILTER_SIZE)) ** (500_000 * wire.DIGEST_SIZE // 4)
    assert share < 29 / 64
    chance, admissions = random.Random(1), Admissions()
    generation = filters.Filters(admissions.descriptor, writable=True).active
    os.close(admissions.descriptor)
    for minute in generation.window():
        a, b, c, d, e, f = (chance.getrandbits(8 * wire.FILTER_SIZE) for _ in range(6))
        generation.merge(minute, 0, (a & (b | c | d | e & f)).to_bytes(wire.FILTER_SIZE))  # 29 bits in 64.
    passed = sum(generation.age(chance.randbytes(wire.DIGEST_SIZE)) < filters.WINDOW for _ in range(20_000))
    assert 0 < passed < 200


def test_a_new_hash_key_never_displaces_known_users(clock):
    admissions = Admissions()

    def adopt(key):
        return admissions.adopt_key(wire.AdoptKey(1, key * wire.HASH_KEY_SIZE, 0), 0)

    admissions.remember(wire.Remember(1, 0, bytes(wire.DIGEST_SIZE)), 0)
    assert [adopt(b"a"), adopt(b"a"), adopt(b"b")] == [1, 1, None]
    clock[0] += 16 * 60
    assert adopt(b"b") == 0
    os.close(admissions.descriptor)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cookie": None}, "exactly one of"),
        ({"header": "x"}, "exactly one of"),
        ({"cookie": "a b"}, "name of a cookie"),
        ({"cookie": None, "key": "id"}, "must be a function"),
        ({"exempt": ["health"]}, "invalid exempt route"),
        ({"exempt": ["/health?full=1"]}, "try '/health'"),
        ({"max_lag": "1s"}, "max_lag must be"),
        ({"max_in_flight": 0}, "max_in_flight must be"),
        ({"cooldown": float("nan")}, "cooldown must be"),
    ],
)
def test_bad_options_are_refused_at_once(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        guarded(**options)


async def test_the_background_task_starts_with_a_user_and_not_with_a_look_at_the_switch():
    async def task_names():
        return [task.get_name() for task in asyncio.all_tasks()]

    async def is_running():
        loop = recent_users.recent_users().link.loop
        return "admission" in await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(task_names(), loop))

    assert (throttle.overload_switch(), await is_running()) == ("auto", False)
    await throttle.remember("ada")
    assert await is_running()
