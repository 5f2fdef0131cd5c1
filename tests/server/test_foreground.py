"""`server.run`, in a host program of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.server import ROOT, is_running, wait_until

HOST = """
import atexit, signal, socket, sys, threading
from supervisor import server
import shop
signal.signal(signal.SIGTERM, mine := lambda *_: print("the host's handler"))
atexit.register(print, "the host exits")
print("before")
{prelude}
server.run({app}, port=0, workers=1, control=sys.argv[4], on_event=lambda each: print(type(each).__name__))
assert signal.getsignal(signal.SIGTERM) is mine
print("after")
"""


@pytest.fixture
def host(project, folder):
    def write(app, prelude=""):
        (path := folder / "host.py").write_text(f"#!{sys.executable}{HOST.format(app=app, prelude=prelude)}")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def start(host, project):
    # The script takes the place of the command, whose fourth argument is the control socket.
    return lambda app: project.serve(command=host(app), env={"PYTHONUNBUFFERED": ""})


@pytest.mark.parametrize("app", ["'shop:app'", "shop.app", "lambda *each: shop.app(*each)"])
def test_it_passes_signals_on_and_then_gives_them_back(start, project, app):
    server = start(app)
    assert server.status().pid != server.pid
    assert psutil.Process(server.pid).cmdline()[1].endswith("host.py")
    os.kill(server.json()["pid"], signal.SIGKILL)
    wait_until(lambda: len(project.notes("startup")) == 2)
    server.signal(signal.SIGHUP)
    wait_until(lambda: server.status().release == 2)
    assert server.json()["version"] == "v1"
    family = psutil.Process(server.pid).children(recursive=True)
    assert server.stop() == 0
    wait_until(lambda: not any(is_running(each.pid) for each in family))
    lines = [line for line in server.output.splitlines() if "GET" not in line and "Worker" not in line]
    assert lines == ["before", "ReloadFinished", "after", "the host exits"]
    assert len(project.notes("shutdown")) == 2


def has_handled_its_signals(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return "ShdPnd:\t0000000000000000" in status and psutil.Process(pid).status() == psutil.STATUS_SLEEPING


def test_a_term_to_both_host_and_master_still_drains_and_a_second_does_not(start, project):
    for repeats in (0, 1):
        project.write("v1", shutdown=f"note('closing'); await asyncio.sleep({60 if repeats else 0.3})")
        server = start("'shop:app'")
        os.kill(server.status().pid, signal.SIGTERM)
        server.signal(signal.SIGTERM)
        project.wait_for("closing", 1 + repeats)
        if repeats:
            # Two signals become one if the host has yet to handle the first.
            wait_until(lambda host=server.pid: has_handled_its_signals(host))
        assert (server.stop() if repeats else server.wait()) == 0
        assert len(project.notes("shutdown")) == 1
        assert ("Stopping at once" in server.log) == bool(repeats)


def test_an_app_object_dies_with_its_host(start):
    server = start("shop.app")
    family = psutil.Process(server.pid).children(recursive=True)
    server.signal(signal.SIGKILL)
    wait_until(lambda: not any(is_running(each.pid) for each in family))


@pytest.mark.parametrize(
    ("app", "prelude", "reason"),
    [
        ("shop.app", "threading.Thread(target=signal.pause, name='poller', daemon=True).start()", "'poller'"),
        (
            "shop.app",
            "a = socket.create_server(('127.0.0.1', 0)); b = socket.create_connection(a.getsockname())",
            "an open connection",
        ),
        ("shop.app, reload=True", "", "cannot be imported again"),
        ("42", "", "int"),
        ("'absent:app'", "", "no module 'absent'"),
    ],
)
def test_it_says_why_it_cannot_serve(host, folder, app, prelude, reason):
    command = [host(app, prelude), "", "", "", folder / "control"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    last = result.stderr.splitlines()[-1]
    assert "StartupError" in last and reason in last
