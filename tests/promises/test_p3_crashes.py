"""P3: a crash costs only the dead worker's own connections, and the worker comes back."""

import json
import os
import re
import signal

import psutil
import pytest

from tests.support.clients import ask, begin
from tests.support.denial import cause
from tests.support.server import is_running, wait_until


def test_p3_queued_connections_survive_a_frozen_worker_being_killed(project):
    server = project.serve()
    [frozen] = server.workers()
    os.kill(frozen.pid, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)
    waiting = [begin(server, "/") for _ in range(100)]
    os.kill(frozen.pid, signal.SIGKILL)
    assert {connection.getresponse().status for connection in waiting} == {200}


def test_p3_a_crash_spares_other_connections_and_the_slot_is_refilled(project):
    server = project.serve(workers=2)
    victim, survivor = server.workers()
    connections = [server.http() for _ in range(8)]
    for connection in connections:
        ask(connection)
    wait_until(lambda: [worker.connections for worker in server.workers()] == [4, 4])
    spared = [connection for connection in connections if ask(connection)["pid"] == survivor.pid]
    os.kill(victim.pid, signal.SIGSEGV)
    wait_until(lambda: server.status().workers[0].restarts)
    replacement, _ = server.wait_settled(2)
    assert [ask(connection)["version"] for connection in spared] == ["v1"] * 4
    assert (replacement.slot, replacement.restarts, replacement.last_exit) == (0, 1, cause("signal SIGSEGV"))
    server.wait_for_log(f"Worker 0 of release 1 died: {cause('signal SIGSEGV')}; replacing it now")


def test_repeated_crashes_back_off_and_a_server_that_has_served_keeps_trying(project):
    waiting = f"asyncio.ensure_future(wait_for_file({str(project.gate())!r}))"
    project.write("v1", startup=f"{waiting}.add_done_callback(lambda _: os.abort())")
    server = project.serve("--preload")
    project.gate().touch()
    server.wait_for_log(r"in 0\.8 s")
    assert re.findall(rf"{cause('signal SIGABRT')}; replacing it (now|in \S+)", server.log)[:5] == [
        "now",
        "in 0.1",
        "in 0.2",
        "in 0.4",
        "in 0.8",
    ]
    project.gate().unlink()
    server.wait_settled(1)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("moment", ["on_import", "startup"])
def test_a_server_that_never_becomes_ready_exits_with_one_error_and_no_child(project, workers, moment):
    project.write("v1", **{moment: "note('failing'); raise ValueError('no ' + 'database')"})
    server = project.serve(workers=workers, wait=False)
    assert server.wait() == 1
    assert server.log.count("no database") == 1
    assert server.log.count("Traceback") == (moment == "on_import")
    assert not any(map(is_running, project.notes("failing")))


def test_workers_outlive_their_template_and_a_new_one_is_started(project):
    server = project.serve(workers=2)
    first, second = server.workers()
    [template] = server.descendants("template")
    template.kill()
    os.kill(first.pid, signal.SIGKILL)
    wait_until(lambda: server.status().workers[0].restarts)
    assert server.wait_settled(2)[1].pid == second.pid


def test_a_handler_that_raises_system_exit_ends_no_worker(project):
    project.write("v1", ready="__import__('sys').exit(1)")
    server = project.serve()
    pid = server.json()["pid"]
    assert server.request("/ready")[0] == 500
    assert server.json()["pid"] == pid


@pytest.mark.parametrize(("path", "line"), [("/block", "time.sleep"), ("/gil", "hold_the_gil")])
def test_a_hung_worker_is_logged_with_route_and_stack_and_replaced(project, path, line):
    server = project.serve("--hang-timeout", 1.5)
    [hung] = server.workers()
    stuck = begin(server, f"{path}?20")
    report = server.wait_for_log(r"(?s)event loop was blocked for 1.5 s.*sample\.py.*\n")[0]
    assert f"GET {path}" in report
    assert line in report
    assert json.loads(server.request()[1])["pid"] != hung.pid
    with pytest.raises(ConnectionError):
        stuck.getresponse()
