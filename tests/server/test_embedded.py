import asyncio
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from supervisor import cluster, server
from supervisor.server.inbox import Inbox
from tests.support.server import ROOT, is_running, wait_until

ECHO = """
async def echo(messages):
    async for message in messages:
        await cluster.state.set("heard", message)
async def listen():
    global task
    task = asyncio.create_task(echo(await cluster.subscribe("news").__aenter__()))
"""


@pytest.fixture
def make(project, folder):
    def make(**options):
        return server.Supervisor("shop:app", **{"app_dir": folder, "port": 0, "workers": 1} | options)

    return make


def get(running, path="/"):
    with urllib.request.urlopen("http://{}:{}".format(*running.address) + path, timeout=20) as response:
        return json.load(response)


def host_state():
    logger = logging.getLogger("supervisor")
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        (list(logger.handlers), logger.level, logger.propagate, list(logging.root.handlers)),
        (psutil.Process().cmdline(), os.getcwd(), dict(os.environ)),
    )


def test_the_public_names():
    names = (
        "ControlError Event EventsDropped ReloadFailed ReloadFinished Setting StartupError Status Supervisor "
        "WorkerExited WorkerReady WorkerStalled WorkerStatus become_master check run"
    )
    assert [getattr(server, name).__name__ for name in dir(server)] == server.__all__ == names.split()
    unstarted = server.Supervisor("a:b")
    assert " ".join(name for name in dir(unstarted) if name[0] != "_") == (
        "address addresses aio next_event pid publish reload reopen_logs scale stacks state status stop wait"
    )
    assert " ".join(name for name in dir(unstarted.aio) if name[0] != "_") == (
        "next_event publish reload scale stacks state status stop wait"
    )


def test_it_serves_reloads_and_scales_and_leaves_the_host_as_it_was(make, project):
    before, threads = host_state(), set(threading.enumerate())
    descriptors = set(os.listdir("/dev/fd"))
    with subprocess.Popen(["sh", "-c", "exit 7"]) as hosts_own, make(workers=2) as running:
        assert host_state() == before
        assert get(running)["version"] == "v1"
        running.state.set("opens", "a thread")
        project.write("v2")
        running.reload()
        assert get(running)["version"] == "v2"
        running.scale(3)
        assert [each.state for each in running.status().workers].count("serving") == 3
        assert "Event loop" in running.stacks()
        family = [running.pid, *(each.pid for each in psutil.Process(running.pid).children())]
    assert not any(map(psutil.pid_exists, family))
    assert (hosts_own.returncode, host_state()) == (7, before)
    assert set(threading.enumerate()) <= threads and len(os.listdir("/dev/fd")) <= len(descriptors)
    with pytest.raises(server.ControlError, match="has stopped"):
        running.status()


def test_events(make, project):
    heard = []
    with make(on_event=heard.append) as running:
        ready = running.next_event(server.WorkerReady, timeout=20)
        assert ready == server.WorkerReady(slot=0, pid=get(running)["pid"], release=1)
        os.kill(ready.pid, signal.SIGKILL)
        assert running.next_event(timeout=20) == server.WorkerExited(0, ready.pid, 1, "signal SIGKILL", False)
        successor = running.next_event(server.WorkerReady, timeout=20)
        with pytest.raises(TimeoutError):
            running.next_event(server.ReloadFinished, timeout=0.01)
        running.reload()
        assert running.next_event(server.ReloadFinished, timeout=20).release == 2
        exited = running.next_event(server.WorkerExited, timeout=20)
        assert (exited.pid, exited.expected) == (successor.pid, True)
        project.write("v2", on_import="raise ValueError('bad release')")
        with pytest.raises(server.ControlError, match="bad release"):
            running.reload()
        assert "bad release" in running.next_event(server.ReloadFailed, timeout=20).reason
    assert heard[0] == ready and isinstance(heard[-1], server.WorkerExited)


def test_a_stall_is_an_event(make):
    with make(stall_threshold="50ms") as running:
        pid = get(running, "/block?0.6")["pid"]
        while (stall := running.next_event(server.WorkerStalled, timeout=20)).seconds < 0.3:
            pass
    assert (stall.slot, stall.pid, stall.request) == (0, pid, "GET /block") and "sample.py" in stall.place


def test_events_that_nobody_takes_are_bounded_and_counted():
    inbox = Inbox()
    for number in range(5000):
        inbox.put(server.ReloadFinished(number))
    dropped = inbox.take(server.Event)
    assert inbox.take(server.Event) == server.ReloadFinished(dropped.count) != server.ReloadFinished(0)


def test_a_callback_may_fail_and_may_stop_the_server(make, caplog):
    def on_event(event):
        if isinstance(event, server.WorkerReady):
            raise ValueError("the host's bug")
        running.stop()

    with make(on_event=on_event) as running:
        os.kill(running.pid, signal.SIGHUP)
        running.wait(20)
    assert "the host's bug" in caplog.text


def test_several_outlive_the_threads_that_started_them_and_keep_their_state_apart(make):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: make().__enter__(), range(2))
    try:
        assert get(first)["pid"] != get(second)["pid"]
        assert [each.state.incr("hits") for each in (first, first, second)] == [1, 2, 1]
    finally:
        first.stop(), second.stop()
    with pytest.raises(cluster.Unavailable):
        first.state.get("hits")


async def test_in_a_running_loop_with_state_and_messages(make, project):
    project.write("v1", on_import=ECHO, startup="await listen()")
    async with make() as running:
        await running.aio.publish("news", {"from": "a task"})
        while await running.aio.state.get("heard") != {"from": "a task"}:
            await asyncio.sleep(0.01)
        running.publish("news", "a blocking call")
        wait_until(lambda: running.state.get("heard") == "a blocking call")
        finished = asyncio.create_task(running.aio.next_event(server.ReloadFinished))
        await running.aio.reload()
        assert (await finished).release == (await running.aio.status()).release == 2
        exit_ = asyncio.create_task(running.aio.wait())
    await exit_


async def test_a_cancelled_start_leaves_nothing(make, project):
    project.write("v1", startup="await asyncio.sleep(60)")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05), (starting := make()):
            pytest.fail("it cannot have started")
    assert not psutil.pid_exists(starting.pid)


def test_entering_raises_the_cause(make, project):
    taken = socket.create_server(("127.0.0.1", 0))
    with taken, pytest.raises(server.StartupError, match="it is in use"), make(port=taken.getsockname()[1]):
        pass
    project.write("v1", on_import="raise ValueError('no database')")
    with pytest.raises(server.StartupError, match="ValueError: no database"), (failed := make(workers=2)):
        pass
    assert not psutil.pid_exists(failed.pid)
    with pytest.raises(server.StartupError, match="did you mean 'workers'"):
        make(wokers=2)
    with pytest.raises(server.StartupError, match="only run"):
        server.Supervisor(get)


def test_it_serves_a_socket_of_the_hosts_and_tells_of_its_own_death(make, folder):
    with socket.create_server(("127.0.0.1", 0)) as sock:
        with make(port=None, bind=f"fd://{sock.fileno()}", control=folder / "control") as running:
            assert running.address == sock.getsockname() and get(running)
            os.kill(running.pid, signal.SIGKILL)
            running.wait(20)
            with pytest.raises(server.ControlError, match=r"ended unexpectedly \(signal SIGKILL\)"):
                running.reload()
        assert not sock.get_inheritable()


def test_nothing_outlives_a_killed_host_even_if_its_fork_lives_on(project, folder):
    code = """
import os, sys
from supervisor import server
with server.Supervisor("shop:app", port=0, workers=1, control="control") as running:
    print(running.pid, flush=True)
    os.fork()
    sys.stdin.read()
    os._exit(0)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", code], cwd=folder, env=environment, **pipes) as host:
        master = psutil.Process(int(host.stdout.readline()))
        family = [master, *master.children()]
        wait_until(lambda: len(psutil.Process(host.pid).children()) == 2)
        host.kill()
        wait_until(lambda: not any(is_running(each.pid) for each in family))
    assert not (folder / "control").exists()


def test_a_listener_that_would_never_run_is_refused():
    async def listener(event): ...

    for start in (server.Supervisor, server.run):
        with pytest.raises(TypeError, match="plain function"):
            start("shop:app", on_event=listener)


async def test_waits_time_out_alike_with_and_without_await(make):
    either = server.ReloadFinished | server.ReloadFailed
    async with make() as running:
        with pytest.raises(TimeoutError, match="ReloadFailed"):
            running.next_event(either, timeout=0.01)
        with pytest.raises(TimeoutError):
            await running.aio.next_event(either, timeout=0.01)
        with pytest.raises(TimeoutError):
            await running.aio.wait(0.01)
        await running.aio.reload()
        assert await running.aio.next_event(either, timeout=20) == server.ReloadFinished(2)


def test_a_host_whose_standard_streams_are_closed(project, folder):
    script = """
import os
from supervisor import server
for stream in (0, 1, 2):
    os.close(stream)
with server.Supervisor("shop:app", port=0, workers=1) as running:
    running.reload()
    running.next_event(server.ReloadFinished, timeout=20)
"""
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=folder, env=variables, timeout=60).returncode == 0
    )


def test_the_admin_socket_can_be_the_hosts(make):
    with socket.create_server(("127.0.0.1", 0)) as sock, make(admin=f"fd://{sock.fileno()}") as running:
        assert running.status().admin_addresses == [f"127.0.0.1:{sock.getsockname()[1]}"]
