"""P8 and P9 on real workers."""

import http.client
import json
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest
from websockets.sync.client import connect

from tests.support.server import is_running, wait_until


@pytest.fixture
def start(serve, folder):
    def start(*flags, workers=4, **env):
        env = {"FOLDER": str(folder), **env}
        server = serve("tests.cluster.app:app", "--no-access-log", *flags, workers=workers, env=env)
        server.wait_settled(workers)
        return server

    return start


@pytest.fixture
def records(folder):
    def read(name):
        text = (folder / name).read_text() if (folder / name).exists() else ""
        return [json.loads(line)[0] for line in text.splitlines()]

    return read


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid))


def test_p8_no_acknowledged_write_is_lost_and_no_lock_is_shared_under_kills_and_reloads(start, records):
    server, chance, done, acknowledged = start(), random.Random(1), threading.Event(), []

    def work():
        while not done.is_set():
            with suppress(ConnectionError, http.client.HTTPException):
                acknowledged.append(server.json("/work"))

    def wait_for_progress():
        target = len(acknowledged) + 50
        wait_until(lambda: len(acknowledged) > target)

    with ThreadPoolExecutor(12) as pool:
        clients = [pool.submit(work) for _ in range(12)]
        try:
            for _ in range(2):
                for victim in chance.sample(server.wait_settled(4), 3):
                    wait_for_progress()
                    kill(victim.pid)
                server.command("reload")
            wait_for_progress()
        finally:
            done.set()
        for client in clients:
            client.result()
    assert records("overlaps") == []
    for key in ["counted", "locked", "swapped"]:
        # A lost write would let a later update write the same number again.
        written = [each[key] for each in acknowledged]
        assert len(set(written)) == len(written)
        assert server.json(f"/get?{key}") >= max(written)
    assert server.json("/is_free?total")


def test_p8_a_lock_stays_with_a_frozen_holder_and_passes_when_it_dies(start):
    server = start(workers=2)
    holder, token = server.json("/on/1/whoami"), server.json("/on/1/hold?a")
    os.kill(holder["pid"], signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(server.json, "/take?a")
        assert not server.json("/is_free?a")
        assert not waiter.done()
        kill(holder["pid"])
        assert waiter.result() > token
    wait_until(lambda: holder["pid"] not in [worker.pid for worker in server.wait_settled(2)])
    assert server.json("/on/1/whoami")["slot"] == 1


def test_p8_one_migration_per_release_and_never_two_schedulers(start, records, folder):
    server = start(JOBS="")
    (owner,) = wait_until(lambda: records("owners"))
    kill(owner)
    wait_until(lambda: len(records("owners")) == 2)
    wait_until(lambda: owner not in [worker.pid for worker in server.wait_settled(4)])
    assert len(records("migrations")) == 1

    server.command("reload")
    pids = [worker.pid for worker in server.wait_settled(4)]
    wait_until(lambda: records("owners")[-1] in pids)
    assert len(records("migrations")) == 2

    owners = records("owners")
    (folder / "start-up fails").touch()
    assert server.command("reload", check=False).returncode
    assert records("owners") == owners
    assert records("overlaps") == []


@pytest.mark.parametrize(("fault", "cause"), [("raises", "no such column"), ("dies", "SIGKILL|died")])
def test_p8_a_failed_migration_fails_the_release_and_runs_again(start, records, folder, fault, cause):
    server = start(workers=2, JOBS="")
    (folder / f"migration {fault}").touch()
    assert server.command("reload", check=False).returncode
    server.wait_for_log(cause)
    server.wait_settled(2)
    (folder / f"migration {fault}").unlink()
    before = len(records("migrations"))
    server.command("reload")
    assert len(records("migrations")) == before + 1


def test_p9_broadcasts_reach_40_clients_once_and_in_order_with_or_without_a_frozen_worker(start, state_flags):
    server = start(*state_flags)
    with ExitStack() as stack:
        url = f"ws://{server.addresses[0]}/chat"
        sockets = [stack.enter_context(connect(url, max_queue=None)) for _ in range(40)]
        pids = {socket: json.loads(socket.recv(20)) for socket in sockets}
        assert len(set(pids.values())) > 1

        def check_broadcast(receivers):
            server.json("/broadcast?100,10")
            for socket in receivers:
                assert [json.loads(socket.recv(20))[0] for _ in range(100)] == list(range(100))

        check_broadcast(sockets)
        frozen = pids[sockets[0]]
        os.kill(frozen, signal.SIGSTOP)
        check_broadcast(socket for socket in sockets if pids[socket] != frozen)
        os.kill(frozen, signal.SIGCONT)
        assert [json.loads(sockets[0].recv(20))[0] for _ in range(100)] == list(range(100))


def test_p9_a_frozen_subscriber_does_not_grow_the_master_and_is_told_of_the_gap(start, records):
    server = start(workers=2)
    master, frozen = psutil.Process(server.pid), server.json("/on/1/whoami")["pid"]
    server.json("/on/1/count_flood")
    os.kill(frozen, signal.SIGSTOP)
    before = master.memory_info().rss
    server.json("/flood?200")
    assert master.memory_info().rss - before < 48 * 1024**2
    os.kill(frozen, signal.SIGCONT)
    (received,) = wait_until(lambda: records("overflows"))
    assert 0 < received < 200


def test_threads_have_the_state_and_forked_children_get_an_error(start, records):
    server = start("--preload", workers=1)
    assert server.json("/thread") == 1
    server.json("/fork")
    assert "a process that the app forked" in records("child")[0]
    assert server.json("/incr?n") == 2


def test_a_blocking_call_at_import_fails_and_does_not_hang(serve, folder):
    (folder / "eager.py").write_text("from supervisor import cluster\ncluster.blocking.state.get('key')\n")
    server = serve("eager:app", cwd=folder, wait=False)
    assert server.wait() != 0
    assert "from import to lifespan" in server.log


@pytest.mark.outside
def test_p8_two_supervisors_share_one_redis(start, records, redis_server):
    flags = ["--state", f"{redis_server.listen_on_tcp()}/3", "--state-lease", "2s"]
    first, second = (start(*flags, workers=2, JOBS="v1") for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda server: server.json("/work"), [first, second] * 50))
    assert [second.json(f"/get?{key}") for key in ["counted", "locked", "swapped"]] == [100] * 3
    remote = second.json("/whoami")
    assert first.json(f"/ask?{remote['id']}") == remote
    with connect(f"ws://{second.addresses[0]}/chat") as socket:
        socket.recv(20)
        first.json("/broadcast?1,1")
        assert json.loads(socket.recv(20)) == [0, "x"]

    assert records("owners")[0] in [worker.pid for worker in first.workers()]
    assert first.stop() == 0
    wait_until(lambda: records("owners")[-1] in [worker.pid for worker in second.workers()])
    owners = records("owners")
    kill(owners[-1])
    wait_until(lambda: len(records("owners")) > len(owners))
    assert (len(records("migrations")), records("overlaps")) == (1, [])


@pytest.mark.outside
def test_p8_a_frozen_holder_loses_its_lease_to_a_higher_token_and_is_told(start, records, redis_server):
    first, second = (start("--state", redis_server.url, "--state-lease", "1s", workers=1) for _ in range(2))
    pid, stale_token = first.json("/whoami")["pid"], first.json("/hold_until_lost?a")
    os.kill(pid, signal.SIGSTOP)
    assert second.json("/take?a") > stale_token
    os.kill(pid, signal.SIGCONT)
    assert wait_until(lambda: records("lost")) == ["a"]
