"""What only Redis has: outages, leases, namespaces and a memory limit of its own."""

import asyncio
import signal
import time

import pytest
import trustme

from supervisor import cluster
from supervisor.cluster import state
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.messages import StoreError
from tests.cluster.backends import eventually, move_to_redis

pytestmark = pytest.mark.outside


@pytest.fixture
def server(redis_server):
    with cluster.local():
        move_to_redis(redis_server.url, lease=1.5)
        yield redis_server


@pytest.mark.parametrize(
    "error",
    [
        "READONLY You can't write against a read only replica.",
        "ERR Error running script (call to f_0): @user_script:1: @user_script: 1: -READONLY You can't write",
        "MASTERDOWN Link with MASTER is down",
    ],
    ids=["Redis 7", "Redis 6", "cut off"],
)
async def test_a_connection_to_a_replica_is_not_used_again(server, error):
    async def connections_around_it():
        pipeline = current_link().redis.pipeline
        before = await pipeline.call("CLIENT", "ID")
        with pytest.raises(StoreError):
            await pipeline.run("return redis.error_reply(ARGV[1])", [], error)
        return before, await pipeline.call("CLIENT", "ID")

    before, after = asyncio.run_coroutine_threadsafe(connections_around_it(), current_link().loop).result()
    assert before != after


def test_a_retiring_worker_gives_up_its_locks_before_it_leaves_redis(project, redis_server):
    holding = """
    async def hold():
        async with cluster.lock("door", timeout=None):
            note("holding")
            await asyncio.sleep(60)
    """
    project.write("v1", on_import=holding, startup="globals()['task'] = asyncio.create_task(hold())")
    server = project.serve("--state", redis_server.url, "--state-lease", 60)
    for count in (1, 2, 3):
        project.wait_for("holding", count)
        server.command("reload")
    assert server.stop() == 0
    assert [line for line in server.log.splitlines() if " INFO " not in line] == []


async def test_an_outage_gives_errors_and_heals(server):
    async def answers():
        try:
            return await cluster.ask(cluster.worker.id, "echo", True)
        except cluster.AskFailed:
            return False

    async with cluster.answer("echo", lambda message: message), cluster.subscribe("chat") as messages:
        async with cluster.lock("a") as before:
            pass
        server.kill()
        with pytest.raises(cluster.Unavailable, match="Redis at unix://"):
            await anext(messages)
        for call in [state.incr("n"), cluster.lock("a").__aenter__(), cluster.subscribe("chat").__aenter__()]:
            with pytest.raises(cluster.Unavailable):
                await call
        server.start()
        assert await state.incr("n") == 1
        async with cluster.lock("a") as after:
            assert after.token > before.token
        await eventually(answers)


async def test_a_connection_that_was_closed_while_idle_costs_no_error(server):
    await state.incr("n")
    async with cluster.subscribe("sign") as sign:
        server.client.client_kill_filter(_type="normal")
        await asyncio.to_thread(server.client.publish, "{test}:0:topic:sign", "1")
        await anext(sign)
    assert await state.incr("n") == 2


async def test_a_write_with_no_reply_is_reported_and_never_repeated(server):
    async with cluster.subscribe("chat") as messages:
        await state.incr("n")
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(cluster.OutcomeUnknown):
            await state.incr("n")
        with pytest.raises(cluster.Unavailable, match="no answer"):
            await anext(messages)
    server.process.send_signal(signal.SIGCONT)
    assert await state.get("n") in (1, 2)
    assert server.client.info("commandstats")["cmdstat_incrby"]["calls"] <= 2


async def test_a_lease_is_renewed(server):
    async with cluster.lock("a") as hold:
        with pytest.raises(cluster.WaitTimeout):
            await cluster.lock("a", timeout=2).__aenter__()
        assert not hold.lost


@pytest.mark.parametrize("mishap", [lambda server: server.client.flushall(), lambda server: server.kill()])
async def test_a_holder_that_loses_its_lease_is_interrupted(server, mishap):
    with pytest.raises(cluster.LeaseLost, match="lock 'a' was lost"):
        async with cluster.lock("a"):
            mishap(server)
            await asyncio.Future()
    assert not asyncio.current_task().cancelling()


def test_a_thread_learns_of_a_lost_lease(server):
    with pytest.raises(cluster.LeaseLost), cluster.blocking.lock("a") as hold:
        server.client.flushall()
        while not hold.lost:
            time.sleep(0.01)


async def test_a_singleton_stops_with_its_lease_and_comes_back(server):
    events = asyncio.Queue()

    async def job():
        events.put_nowait("starts")
        try:
            await asyncio.Future()
        finally:
            events.put_nowait("stops")

    async with cluster.singleton("scheduler", job):
        assert await events.get() == "starts"
        server.kill()
        assert await events.get() == "stops"
        server.start()
        assert await events.get() == "starts"


async def test_a_full_redis_evicts_only_cache_and_keeps_locks_working(server):
    server.client.config_set("maxmemory", "8mb")
    value = bytes(100_000)
    await state.set("kept", value, cache=True)
    await state.set("kept", value)
    for number in range(200):
        await state.set(f"cache:{number}", value, cache=True)
    server.client.config_set("maxmemory", "6mb")
    assert await cluster.once("evicts too", list, version="1")
    with pytest.raises(cluster.StoreFull, match="maxmemory"):
        for number in range(200):
            await state.set(f"data:{number}", value)
    assert await state.keys("cache:") == []
    assert len(await state.keys("data:")) == number > 20
    server.client.config_set("maxmemory", "1mb")
    async with cluster.lock("a"):
        assert await state.delete("kept")


async def test_an_evicting_redis_is_warned_of(server, caplog):
    server.client.config_set("maxmemory", "64mb")
    server.client.config_set("maxmemory-policy", "allkeys-lru")
    await state.get("key")
    assert "set maxmemory-policy noeviction" in caplog.text


async def test_once_needs_a_version(server):
    with pytest.raises(ValueError, match="needs version="):
        await cluster.once("migrate", lambda: None)


def test_namespaces_keep_apps_apart(redis_server):
    for namespace in ["shop:app", "shop*", "blog:app"]:
        with cluster.local():
            move_to_redis(redis_server.url, namespace=namespace)
            assert cluster.blocking.state.keys() == []
            assert cluster.blocking.state.incr("hits") == 1
    assert redis_server.client.get("{shop:app}:state:hits") == b"1"


def test_a_wrong_password_is_not_shown(redis_server, caplog):
    redis_server.client.config_set("requirepass", "right")
    with cluster.local():
        move_to_redis(f"{redis_server.url}?password=hunter2")
        with pytest.raises(cluster.Unavailable, match="password") as caught:
            cluster.blocking.state.get("key")
    assert "hunter2" not in str(caught.value) + caplog.text


def test_tls_checks_the_server_and_shows_the_clients_certificate(redis_server, folder, serve):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := folder / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := folder / "own.pem")
    port = redis_server.listen_with_tls(own, trusted)
    url = f"rediss://127.0.0.1:{port}?ssl_certfile={own}&ssl_ca_certs={trusted}"

    server = serve("tests.cluster.app:app", "--state", url)
    assert server.json("/on/0/incr?n") == 1
    assert server.command("state", "get", "n").stdout == "1\n"
    for wrong in [url.partition("&")[0], url.replace("127.0.0.1", "localhost")]:
        with cluster.local():
            move_to_redis(wrong)
            with pytest.raises(cluster.Unavailable, match="certificate verify failed"):
                cluster.blocking.state.get("n")
