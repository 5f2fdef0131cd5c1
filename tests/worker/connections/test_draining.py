"""What a stop does."""

import http.client
import os
import signal

import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.clients import Traffic, ask, begin
from tests.support.server import wait_until


def is_refused(server):
    try:
        server.connect().close()
    except ConnectionRefusedError:
        return True
    except ConnectionResetError:
        pass
    return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_drains_requests_and_background_tasks_first(project, number):
    server = project.serve()
    download = begin(server, f"/stream?{project.gate()}").getresponse()
    server.json(f"/background?{project.gate('later')}")
    os.killpg(server.pid, number)
    wait_until(lambda: is_refused(server))
    project.gate().touch()
    assert download.read() == b"first\ndraining=True\n"
    assert project.notes("shutdown") == []
    project.gate("later").touch()
    assert server.wait() == 0
    assert project.notes("background") == project.notes("shutdown") != []
    assert "ERROR" not in server.log


def test_a_stop_with_an_endless_stream_a_websocket_and_a_download_ends_by_the_deadline(project):
    server = project.serve("--graceful-timeout", 2)
    endless = begin(server, f"/stream?{project.gate('never')}").getresponse()
    download = begin(server, f"/stream?{project.gate()}").getresponse()
    with connect(f"ws://{server.addresses[0]}/") as websocket:
        websocket.recv()
        server.signal(signal.SIGTERM)
        with pytest.raises(ConnectionClosed) as closed:
            websocket.recv(20)
    project.gate().touch()
    assert closed.value.rcvd.code == 1001
    assert download.read().startswith(b"first\ndraining")
    with pytest.raises(http.client.IncompleteRead):
        endless.read()
    assert server.wait() == 0
    assert len(project.notes("shutdown")) == 1


def test_connections_in_the_queue_at_a_stop_are_answered(project):
    server = project.serve()
    [worker] = server.workers()
    os.kill(worker.pid, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    queued = [begin(server, "/") for _ in range(200)]
    server.signal(signal.SIGTERM)
    wait_until(lambda: server.workers("draining"))
    os.kill(worker.pid, signal.SIGCONT)
    assert {connection.getresponse().status for connection in queued} == {200}
    assert server.wait() == 0


def test_an_idle_connection_does_not_hold_up_a_stop(project):
    server = project.serve()
    ask(connection := server.http())
    assert server.command("stop").stdout.endswith("Stopped\n")
    assert server.wait() == 0
    assert connection.sock.recv(1) == b""


def test_with_a_drain_delay_readiness_fails_at_once_and_requests_still_succeed(project):
    server = project.serve("--drain-delay", 60)
    server.signal(signal.SIGTERM)
    wait_until(lambda: not server.status().ready)
    with Traffic(server) as traffic:
        traffic.wait_for_more()
    assert (traffic.failures, server.status().state) == ([], "stopping")
    assert "stopping" in server.command("reload", check=False).stderr


def test_a_second_signal_stops_at_once(project):
    server = project.serve()
    endless = begin(server, f"/stream?{project.gate()}").getresponse()
    server.signal(signal.SIGTERM)
    wait_until(lambda: server.workers("draining"))
    server.signal(signal.SIGINT)
    server.wait(10)
    with pytest.raises(http.client.IncompleteRead):
        endless.read()


def test_a_worker_that_does_not_exit_is_killed_with_the_reason(project):
    project.write("v1", shutdown="time.sleep(60)")
    server = project.serve("--graceful-timeout", 0, "--shutdown-timeout", 1)
    assert server.stop() == 0
    assert "had not exited 1 s after its drain deadline" in server.log
    assert "time.sleep(60)" in server.log


def test_a_stop_during_start_up_cancels_it(project):
    project.write("v1", startup="note('starting'); await asyncio.sleep(60)")
    server = project.serve(wait=False)
    project.wait_for("starting")
    assert server.stop() == 0
    assert "ERROR" not in server.log


def test_exit_handlers_of_the_app_run(project):
    project.write("v1", on_import="import atexit; atexit.register(note, 'atexit')")
    server = project.serve("--preload", workers=2)
    pids = {worker.pid for worker in server.workers()}
    server.stop()
    assert sorted(project.notes("atexit")) == sorted(pids)


def test_a_stop_during_a_slow_import_does_not_wait_for_it(project):
    project.write("v1", on_import="note('importing'); time.sleep(60)")
    server = project.serve("--shutdown-timeout", 60, wait=False)
    project.wait_for("importing")
    assert server.stop() == 0
    assert "WARNING" not in server.log


def test_a_task_that_the_app_leaves_is_cancelled_whatever_its_name(project):
    poll = """
    async def poll():
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0)
            note("cancelled")
    """
    project.write("v1", on_import=poll, startup="asyncio.create_task(poll(), name='supervisor poll')")
    project.serve(workers=1).command("stop")
    assert len(project.notes("cancelled")) == 1
