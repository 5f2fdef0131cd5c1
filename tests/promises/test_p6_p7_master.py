"""P6: the master never blocks and never runs app code. P7: no process outlives it."""

import json
import os
import signal
import socket

import psutil
import pytest

from tests.support.clients import begin
from tests.support.server import is_running, wait_until


def test_p6_status_and_stacks_answer_while_every_worker_is_stuck(project):
    server = project.serve(workers=3)
    stuck = [begin(server, "/block?60")]
    project.wait_for("blocking")
    stuck.append(begin(server, "/gil?20"))
    busy = project.wait_for("blocking", 2)
    [idle] = [worker.pid for worker in server.workers() if worker.pid not in busy]
    os.kill(idle, signal.SIGSTOP)
    wait_until(lambda: all(worker.blocked_for >= 1 for worker in server.workers()))
    assert server.command("status").stdout.count("blocked") >= 3
    assert len(json.loads(server.command("status", "--json").stdout)["workers"]) == 3
    stacks = server.command("stacks").stdout
    assert "running GET /block" in stacks
    assert "inside C code; the last request to begin was GET /gil" in stacks
    assert "the process is stopped" in stacks


@pytest.mark.parametrize("flags", [(), ("--preload",)], ids=str)
def test_p6_the_master_never_imports_the_app(project, flags):
    project.write("v1", on_import="note('import')")
    server = project.serve(*flags, workers=2)
    server.command("reload")
    assert len(project.notes("import")) == (2 if flags else 4)
    assert server.pid not in project.notes("import")


def test_p7_killing_the_master_ends_every_process_and_frees_the_port(project):
    server = project.serve(workers=2)
    stuck = begin(server, "/block?60")
    project.wait_for("blocking")
    project.write("v2", on_import="note('importing'); time.sleep(60)")
    server.signal(signal.SIGHUP)
    project.wait_for("importing", 2)
    children = [child.pid for child in psutil.Process(server.pid).children(recursive=True)]
    assert len(children) == 6
    server.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, [server.pid, *children])))
    socket.create_server((server.host, server.port)).close()
    stuck.close()


def test_a_process_that_the_app_forks_holds_no_port_and_can_be_terminated(project):
    project.write("v1", startup="os.fork() or (note('forked'), time.sleep(60), os._exit(0))")
    server = project.serve()
    [forked] = project.wait_for("forked")
    assert server.stop() == 0
    socket.create_server((server.host, server.port)).close()
    os.kill(forked, signal.SIGTERM)
    wait_until(lambda: not is_running(forked))


def test_each_process_is_the_masters_child_and_has_a_title(project):
    server = project.serve(workers=2)
    master = psutil.Process(server.pid)
    assert sorted(" ".join(each.cmdline()).strip() for each in [master, *master.children()]) == [
        "supervisor: master shop:app",
        "supervisor: template 1 shop:app",
        "supervisor: worker 0 shop:app",
        "supervisor: worker 1 shop:app",
    ]
