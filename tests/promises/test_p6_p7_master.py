"""P6: the master never blocks and never runs app code. P7: no process outlives it."""

import json
import os
import signal
import socket

import psutil
import pytest

from tests.support.clients import ask, begin
from tests.support.denial import can_adopt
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
    children = [child.pid for child in server.descendants()]
    assert len(children) == 7
    server.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, [server.pid, *children])))
    socket.create_server((server.host, server.port)).close()
    stuck.close()


STARTS_OTHERS = """
import signal, subprocess
def start_others():
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note("other")
        time.sleep(60)
        os._exit(0)
    subprocess.Popen(["sh", "-c", 'echo other $$ >>"$NOTES"; exec sleep 60'])
    return 200
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_p7_what_the_app_starts_outlasts_a_reload_and_ends_with_the_master(project, number):
    project.write("v1", on_import=STARTS_OTHERS, ready="start_others()")
    server = project.serve()
    server.json("/ready")
    others = project.wait_for("other", 2)
    server.command("reload")
    server.wait_settled(1)
    assert all(map(is_running, others))
    os.killpg(server.pid, number)
    server.wait()
    wait_until(lambda: not any(map(is_running, others)))


def test_a_process_that_the_app_forks_holds_no_port_and_no_client(project):
    project.write("v1", on_import=STARTS_OTHERS, ready="start_others()")
    server = project.serve()
    connection = server.http()
    os.kill(ask(connection, "/ready")["pid"], signal.SIGKILL)
    assert connection.sock.recv(1) == b""
    for pid in project.wait_for("other", 2):
        assert psutil.Process(pid).net_connections("tcp") == []


def test_each_process_has_a_title_and_is_the_masters_child_if_it_may_adopt(project):
    server = project.serve(workers=2)
    master = psutil.Process(server.pid)
    assert len(master.children()) == (4 if can_adopt() else 2)
    titles = [" ".join(each.cmdline()).strip() for each in [master, *server.descendants()]]
    assert sorted(title[title.index("supervisor: ") :] for title in titles) == [
        "supervisor: guard",
        "supervisor: master shop:app",
        "supervisor: template 1 shop:app",
        "supervisor: worker 0 shop:app",
        "supervisor: worker 1 shop:app",
    ]
