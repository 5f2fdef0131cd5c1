"""The shipped units, under a real systemd."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.namespaces import need_namespaces, need_programs
from tests.support.project import Project
from tests.support.server import COMMAND, wait_until
from tests.systemd.manager import INSTANCES, UNITS, Manager

pytestmark = pytest.mark.outside

# Shows that the sandbox is in force, and what it leaves to an app.
USES_THE_SYSTEM = """
import tempfile
tempfile.TemporaryFile().close()
open(os.path.expanduser("~/state"), "w").close()
status = open("/proc/self/status").read()
assert "Seccomp:\\t2" in status and "CapEff:\\t0000000000000000" in status
assert not os.access(".", os.W_OK)
"""

KNOCKS = """
import json, select, sys, urllib.request
pids = set()
while not select.select([sys.stdin], [], [], 0)[0]:
    answer = json.load(urllib.request.urlopen("http://127.0.0.1:8000/", timeout=30))
    if answer["pid"] not in pids:
        pids.add(answer["pid"])
        print(answer["version"], flush=True)
"""


@pytest.fixture
def systemd(folder):
    need_programs("systemd", "systemctl", "journalctl", "nsenter", "curl")
    need_namespaces("-r", "-m", "-p", "-f", "-n", "--mount-proc")
    manager = Manager(folder)
    try:
        manager.wait_booted()
        yield manager
        print(*manager.journal(), sep="\n")
    finally:
        manager.close()


def install(systemd, name="app", extra="workers = 2\n"):
    example = (UNITS / "config.toml").read_text().replace("main:app", "shop:app")
    (systemd.srv / name / "config.toml").write_text(example + extra)
    return Project(systemd.srv / name, None)


def status(systemd):
    return json.loads(systemd.run("env", "-u", "XDG_RUNTIME_DIR", COMMAND, "status", "--json").stdout)


def test_units_verify_cleanly():
    need_programs("systemd-analyze")
    units = [*UNITS.glob("*.service"), *UNITS.glob("*.socket")]
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), result.returncode, result.stdout + result.stderr) == (4, 0, "")


@pytest.mark.parametrize("unit", ["asgi-supervisor.service", "asgi-supervisor@.service"])
def test_exposure_is_at_most_two(unit):
    need_programs("systemd-analyze")
    command = ["systemd-analyze", "security", "--offline=true", UNITS / unit]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report)[1]) <= 2.0


def test_start_reload_failed_reload_crash_and_stop(systemd):
    project = install(systemd, extra='workers = 2\noffload = "/heavy"\nadmin = "127.0.0.1:9000"\n')
    project.write("v1", on_import=USES_THE_SYSTEM)
    systemd.systemctl("start", "asgi-supervisor")
    assert systemd.get()["version"] == "v1"
    assert systemd.show("StatusText") == "Serving shop:app on 127.0.0.1:8000: release 1, 2 of 2 workers"
    assert (systemd.show("OOMPolicy"), systemd.show("KillMode")) == ("continue", "mixed")
    assert systemd.get("/env?NOTIFY_SOCKET")["value"] is None
    assert all(worker["private_memory"] for worker in status(systemd)["workers"])
    pooled = systemd.get("/heavy")["pid"]
    assert int(systemd.run("cat", f"/proc/{pooled}/stat").stdout.rpartition(")")[2].split()[16]) > 0, "nice"
    assert "# TYPE" in systemd.run("curl", "-fsS", "http://127.0.0.1:9000/metrics").stdout
    assert "Event loop" in systemd.run(COMMAND, "stacks").stdout

    project.write("v2")
    systemd.systemctl("reload", "asgi-supervisor")
    assert systemd.get()["version"] == "v2"

    project.write("v3", on_import="raise ValueError('bad release')")
    assert systemd.systemctl("reload", "asgi-supervisor", check=False).returncode != 0
    wait_until(lambda: systemd.show("ActiveState") == "active")
    assert "the last reload failed" in systemd.show("StatusText")
    assert systemd.get()["version"] == "v2"
    wait_until(
        lambda: (3, "  ValueError: bad release") in systemd.journal(), what="a traceback at priority 3"
    )
    assert any(rank == 6 and '"GET / HTTP/1.1" 200' in text for rank, text in systemd.journal())

    project.write("v2")
    master = systemd.show("MainPID")
    systemd.run("sh", "-c", f"kill -KILL {systemd.get()['pid']}")
    wait_until(lambda: sum(worker["restarts"] for worker in status(systemd)["workers"]) == 1)
    assert (systemd.show("MainPID"), systemd.show("ActiveState")) == (master, "active")
    systemd.systemctl("stop", "asgi-supervisor")
    assert (systemd.show("Result"), systemd.show("ExecMainStatus")) == ("success", "0")


def test_a_slow_start_outlasts_the_unit_timeout_and_the_watchdog_catches_a_frozen_master(systemd):
    systemd.override(
        "asgi-supervisor.service",
        "[Service]\nTimeoutStartSec=4\nWatchdogSec=2\nWatchdogSignal=KILL\nRestart=no",
    )
    systemd.systemctl("daemon-reload")
    install(systemd).write("v1", startup="await asyncio.sleep(4.5)")
    systemd.systemctl("start", "asgi-supervisor")
    # Longer than the watchdog's time, which is the master's alone.
    assert systemd.get("/block?3")["version"] == "v1"
    assert systemd.show("ActiveState") == "active"
    systemd.run("sh", "-c", f"kill -STOP {systemd.show('MainPID')}")
    wait_until(lambda: systemd.show("Result") == "watchdog")


def test_a_start_that_fails_fails_the_unit(systemd):
    install(systemd).write("v1", startup="raise ValueError('no database')")
    assert systemd.systemctl("start", "asgi-supervisor", check=False).returncode != 0
    wait_until(lambda: any(rank <= 3 and "no database" in text for rank, text in systemd.journal()))


def test_with_the_socket_unit_a_restart_refuses_no_connection(systemd):
    project = install(systemd, extra="workers = 1\n")
    systemd.systemctl("start", "asgi-supervisor.socket")
    assert systemd.get("/env?LISTEN_FDS")["value"] is None
    with systemd.start(sys.executable, "-c", KNOCKS, stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == "v1\n"
        for version in ("v2", "v3"):
            project.write(version)
            systemd.systemctl("restart", "asgi-supervisor")
            assert client.stdout.readline() == f"{version}\n", client.stderr.read()
        assert client.communicate("stop\n") == ("", "")


def test_the_template_unit_runs_several_apps(systemd):
    for name in INSTANCES:
        install(systemd, name, "workers = 1\n").write(name)
        systemd.systemctl("start", f"asgi-supervisor@{name}.socket")
        assert systemd.get("/", "--unix-socket", f"/run/asgi-{name}.sock")["version"] == name
    listing = systemd.run("env", "-u", "XDG_RUNTIME_DIR", COMMAND, "status", check=False).stderr
    assert all(f"--control /run/asgi-supervisor.{name}/control.sock" in listing for name in INSTANCES)
    systemd.systemctl("reload", "asgi-supervisor@shop")
    assert "release 2" in systemd.show("StatusText", "asgi-supervisor@shop")
    assert "release 1" in systemd.show("StatusText", "asgi-supervisor@blog")
