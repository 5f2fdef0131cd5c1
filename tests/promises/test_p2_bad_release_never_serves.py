"""P2: a release that does not start never replaces one that serves."""

import os
import signal

import pytest

from tests.support.clients import Traffic
from tests.support.denial import cause
from tests.support.server import wait_until

BROKEN = {
    "import error": ({"on_import": "import no_such_package"}, ["Traceback", "no_such_package", "shop.py"]),
    "syntax error": ({"on_import": "def ("}, ["SyntaxError"]),
    "exit on import": ({"on_import": "os._exit(3)"}, ["exit code 3"]),
    "failing lifespan": ({"startup": "raise RuntimeError('no database')"}, ["no database"]),
    "failing in one worker": ({"startup": "assert cluster.worker.slot, 'only slot 0'"}, ["only slot 0"]),
    "ready path": ({"ready": "500"}, ["--ready-path /ready answered 500"]),
}


@pytest.mark.parametrize("flags", [(), ("--preload",)], ids=str)
def test_p2_broken_releases_fail_the_reload_and_the_old_one_serves_on(project, flags):
    server = project.serve("--ready-path", "/ready", *flags, workers=2)
    pids = [worker.pid for worker in server.workers()]
    with Traffic(server, clients=4) as traffic:
        for code, words in BROKEN.values():
            project.write("broken", **code)
            result = server.command("reload", check=False)
            assert result.returncode == 1
            if code.get("on_import") == "os._exit(3)" and not flags:
                words = [cause(*words)]
            assert [word for word in words if word not in result.stderr] == []
            assert [worker.pid for worker in server.wait_settled(2)] == pids
        assert "answered 500" in server.command("status").stdout
        project.write("v2")
        server.command("reload")
        wait_until(lambda: "v2" in traffic.versions)
    assert traffic.failures == []
    assert traffic.versions == {"v1", "v2"}
    assert server.status().last_reload_error is None


RAISING = """
async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        {before}
        await receive()
        {after}
        await send({{"type": "lifespan.startup.complete"}})
        await receive()
"""


@pytest.mark.parametrize("moment", ["before", "after"])
def test_p2_a_lifespan_that_raises_never_replaces_one_that_completed(project, moment):
    code = {"before": "", "after": ""} | {moment: "open('database')"}
    (project.folder / "shop.py").write_text(RAISING.format(**code))
    (database := project.folder / "database").touch()
    server = project.serve()
    database.unlink()
    result = server.command("reload", check=False)
    assert result.returncode == 1 and "No such file or directory: 'database'" in result.stderr
    # Nor does it take the place of a worker that has crashed.
    os.kill(server.workers()[0].pid, signal.SIGKILL)
    server.wait_for_log("Worker 0 of release 1 did not start: lifespan start-up failed")
    status = server.command("status", check=False)
    assert (status.returncode, status.stderr) == (1, "Error: no worker is serving: the server is down\n")
    assert "shop:app is down" in status.stdout
    database.touch()
    server.wait_settled(1)
    (project.folder / "shop.py").write_text("async def app(scope, receive, send): pass")
    server.command("reload")


@pytest.mark.parametrize("answer", ["500", "503", "time.sleep(0.2) or 503"])
def test_the_ready_path_keeps_no_slot_of_the_serving_release_empty(project, answer):
    project.write("v1", ready=f"({answer}) if os.path.exists('outage') else 200")
    server = project.serve("--ready-path", "/ready")
    (project.folder / "outage").touch()
    os.kill(pid := server.workers()[0].pid, signal.SIGKILL)
    wait_until(lambda: server.status().restarts)
    assert server.json()["pid"] != pid
    server.command("scale", 2)
    server.wait_for_log("serving all the same")


def test_a_successor_that_waits_for_the_ready_path_serves_once_its_slot_is_empty(project):
    project.write("v1", ready="note('asked') or 503 if os.path.exists('outage') else 200")
    server = project.serve("--ready-path", "/ready")
    (project.folder / "outage").touch()
    os.kill(old := server.workers()[0].pid, signal.SIGTERM)
    successor = project.wait_for("asked", 15)[0]
    assert server.json()["pid"] == old
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: server.status().restarts)
    assert server.json()["pid"] == successor


def test_p2_a_start_up_that_hangs_fails_the_reload_with_its_stack(project):
    server = project.serve("--startup-timeout", 4)
    project.write("v2", startup="time.sleep(60)")
    result = server.command("reload", check=False)
    assert result.returncode == 1
    assert "not ready within 4 s" in result.stderr
    assert "time.sleep(60)" in result.stderr
    assert server.json()["version"] == "v1"


def test_p2_a_rolling_reload_that_fails_late_rolls_back(project):
    server = project.serve("--surge", 1, "--preload", workers=3)
    project.write("v2", startup="assert cluster.worker.slot < 2")
    with Traffic(server) as traffic:
        assert server.command("reload", check=False).returncode == 1
        wait_until(lambda: [worker.release for worker in server.status().workers] == [1, 1, 1])
    assert traffic.failures == []


def test_a_new_reload_takes_the_place_of_one_that_hangs(project):
    server = project.serve()
    project.write("v2", startup="note('hanging'); await asyncio.sleep(60)")
    server.signal(signal.SIGHUP)
    project.wait_for("hanging")
    project.write("v3")
    assert "in place of release 2" in server.command("reload").stdout
    assert server.wait_settled(1)[0].release == 3


def test_the_ready_path_is_asked_again_while_it_answers_503(project):
    server = project.serve("--ready-path", "/ready")
    project.write("v2", ready=f"note('asked') or (200 if os.path.exists({str(project.gate())!r}) else 503)")
    server.signal(signal.SIGHUP)
    project.wait_for("asked", 2)
    assert server.json()["version"] == "v1"
    project.gate().touch()
    wait_until(lambda: server.json()["version"] == "v2")


def test_a_failed_replacement_never_retires_a_worn_worker(project):
    server = project.serve("--max-requests", 5)
    [worker] = server.workers()
    project.write("v2", on_import="raise ValueError('broken on disk')")
    with Traffic(server, clients=2) as traffic:
        server.wait_for_log(r"(?s)did not start.*did not start.*did not start")
    assert (traffic.failures, traffic.pids) == ([], {worker.pid})
    assert server.log.count("Traceback") == 1
