"""P9: running out gives a clear error to whoever caused it, and costs no reload and no respawn."""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest

from tests.support.clients import begin
from tests.support.commands import error_of
from tests.support.namespaces import command_for_any_user
from tests.support.server import ROOT, wait_until
from tests.support.wire import Wire, request

USER = 54321


def limited(count):
    return partial(resource.setrlimit, resource.RLIMIT_NOFILE, (count, count))


@pytest.fixture
def serve_as_user(project):
    """The kernel does not limit what root has in flight, and counts it by user, so each test has its own."""

    def start(*flags, **options):
        if os.geteuid() == 0:
            number = USER + os.getpid()
            flags += ("--user", number, "--group", number)
            options["command"] = command_for_any_user(project.folder)
            (project.folder / "notes").chmod(0o666)
        return project.serve(*flags, preexec_fn=limited(1024), **options)

    return start


def survives_a_reload_and_a_crash(server):
    server.command("reload")
    [worker, *_] = server.workers()
    os.kill(worker.pid, signal.SIGKILL)
    wait_until(lambda: [each for each in server.workers() if each.slot == worker.slot and each.restarts])
    return "did not start" not in server.log


def test_p9_jobs_that_would_use_up_the_descriptors_in_flight_are_refused(project, serve_as_user):
    server = serve_as_user("--offload-processes", 1, workers=4)
    waiting = [begin(server, f"/buffers?{project.gate()}") for _ in range(240)]
    project.wait_for("pool-full", 20)
    assert survives_a_reload_and_a_crash(server)
    project.gate().touch()
    assert {connection.getresponse().status for connection in waiting} == {200, 503}
    assert "Traceback" not in server.log


def test_p9_more_connections_than_the_remaining_worker_can_hold_are_all_answered(serve_as_user):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    server = serve_as_user(workers=2)
    wires = [Wire(server) for _ in range(1200)]
    assert {wire.ask(request()).status for wire in wires} == {200}
    server.command("scale", 1)
    assert server.request()[0] == 200
    for wire in wires:
        with wire:
            assert wire.ask(request()).status == 200
    server.wait_settled(1)


def test_p9_clients_cannot_take_the_last_descriptors_of_the_app_or_the_master(project):
    server = project.serve("--admin", "127.0.0.1:0", preexec_fn=limited(128))
    host, port = server.status().admin_addresses[0].split(":")
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Wire(server))
        first.ask(request())
        for _ in range(150):
            stack.enter_context(server.connect())
            stack.enter_context(socket.create_connection((host, int(port))))
        server.wait_for_log("Accepting is paused")
        assert first.ask(request(f"/background?{project.folder}")).status == 200
        project.wait_for("background")
        assert survives_a_reload_and_a_crash(server)


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a user of its own")
def test_p9_a_reload_waits_out_another_program_that_holds_all_descriptors_in_flight(serve_as_user):
    server = serve_as_user()
    # send_fds imports array on first use, which the other user may be unable to read.
    hoard = (
        "import array, os, socket; a, b = socket.socketpair(); "
        f"os.setuid({USER + os.getpid()}); "
        "[socket.send_fds(a, [b'.'], [0] * 250) for _ in range(5)]; print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hoard], **pipes) as hoarder:
        hoarder.stdout.readline()
        server.signal(signal.SIGHUP)
        server.wait_for_log("has to wait: Too many references")
        assert server.request()[0] == 200
        hoarder.communicate(b"\n")
    wait_until(lambda: server.status().release == 2)


@pytest.mark.parametrize("count", [8, 16, 32, 53])
def test_p9_a_start_with_too_few_descriptors_gives_one_line(project, count):
    options = {"cwd": project.folder, "preexec_fn": limited(count)}
    assert "raise the hard limit" in error_of("run", "shop:app", "--port", 0, "-w", 1, **options)


def test_p9_with_just_enough_descriptors_it_reloads_and_refuses_to_grow(project):
    server = project.serve("--offload", "/heavy", preexec_fn=limited(54))
    assert server.request("/heavy")[0] == 200
    assert survives_a_reload_and_a_crash(server)
    assert "2 workers would need 64" in server.command("scale", 2, check=False).stderr


def test_p9_a_job_that_finds_no_memory_fails_alone(project):
    server = project.serve("--offload-processes", 1)
    server.json("/job")
    [process] = server.status().offload.processes
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    assert server.request("/job?1000000")[0] == 500
    server.wait_for_log("File too large")
    assert server.json("/job")["job"] == process.pid


def test_p9_after_a_full_disk_every_log_line_is_whole_or_counted(project):
    server = project.serve("--access-log-file", "access", "--log-format", "json")
    log = project.folder / "access"
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    with Wire(server) as wire:
        for _ in range(2000):
            wire.ask(request())
        assert server.command("reload").returncode == 0
        server.wait_settled(1)
        assert log.stat().st_size == 10_000
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wire.ask(request())
    server.stop()
    records = [json.loads(line) for line in log.read_text().splitlines()]
    dropped = [int(re.match(r"\d+", each["message"])[0]) for each in records if "message" in each]
    assert sum(dropped) + len(records) - len(dropped) == 2001


NO_PIPES = """
import errno, os
pipe = os.pipe
def short_of_descriptors():
    if os.path.exists({flag!r}):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    return pipe()
os.pipe = short_of_descriptors
"""


def test_p9_a_master_with_room_for_a_channel_but_no_pipe_says_so_and_recovers(project, folder):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(NO_PIPES.format(flag=str(flag := folder / "full")))
    server = project.serve(workers=1, env={"PYTHONPATH": f"{ROOT}:{folder}/site"})
    flag.touch()
    os.kill(server.workers()[0].pid, signal.SIGKILL)
    wait_until(lambda: server.log.count("could not be started: [Errno 24]") >= 3)
    flag.unlink()
    assert server.request()[0] == 200
    assert "Traceback" not in server.log
