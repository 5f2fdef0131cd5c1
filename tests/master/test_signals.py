"""Every signal that operators or terminals send has a planned meaning."""

import http.client
import os
import pty
import shlex
import signal

import psutil
import pytest

from tests.support.clients import begin
from tests.support.server import COMMAND, wait_until


def test_quit_cuts_work_short_and_still_shuts_down_and_tidies_up(project, folder):
    flags = ["--pid-file", "pid", "--bind", "127.0.0.1:0", "--drain-delay", 60, "--graceful-timeout", 60]
    server = project.serve(*flags, bind=f"unix:{folder}/app.sock")
    endless = begin(server, f"/stream?{project.gate()}").getresponse()
    server.signal(signal.SIGQUIT)
    assert server.wait() == 0
    with pytest.raises(http.client.IncompleteRead):
        endless.read()
    assert len(project.notes("shutdown")) == 1
    assert not (folder / "pid").exists() and not (folder / "app.sock").exists()


def test_signals_that_are_not_for_them_harm_no_process(project):
    server = project.serve("--preload")
    family = wait_until(
        lambda: server.descendants("spare") and len(found := server.descendants()) == 4 and found
    )
    for number in (signal.SIGUSR2, signal.SIGWINCH, signal.SIGCONT):
        server.signal(number)
    for name in ("USR1", "USR2", "WINCH", "HUP", "INT", "QUIT", "TTIN", "TTOU"):
        for process in family:
            process.send_signal(signal.Signals[f"SIG{name}"])
    server.wait_for_log("Ignored USR2")
    assert server.json()["version"] == "v1"
    assert set(server.descendants()) == set(family)
    assert psutil.STATUS_STOPPED not in [process.status() for process in family]


@pytest.mark.parametrize("role", ["master", "worker"])
def test_signals_that_arrive_together_crash_nothing(project, role):
    server = project.serve(env={"PYTHONFAULTHANDLER": "1"})
    process = psutil.Process(server.pid if role == "master" else server.workers()[0].pid)
    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    for name in ("USR1", "USR2", "HUP", "INT", "QUIT", "TERM"):
        process.send_signal(signal.Signals[f"SIG{name}"])
    process.resume()
    if role == "worker":
        server.wait_for_log("(?i)worker 0 of release 1")
        server.signal(signal.SIGTERM)
    assert server.wait() != -signal.SIGSEGV
    assert "SIGSEGV" not in server.log


@pytest.mark.parametrize("title", ["template", "guard"])
def test_a_stopped_template_is_replaced_and_so_is_a_killed_guard(project, title):
    server = project.serve()
    [victim] = server.descendants(title)
    victim.suspend() if title == "template" else victim.kill()
    wait_until(lambda: [each for each in server.descendants(title) if each != victim])
    os.kill(server.workers()[0].pid, signal.SIGKILL)
    wait_until(lambda: server.status().restarts)
    assert server.json()["version"] == "v1"
    assert not victim.is_running()


@pytest.fixture
def in_terminal(project, folder):
    """Serve as a job of a shell that has job control. Gives the server and the keyboard."""
    keyboard, terminal = pty.openpty()
    masters = []

    def start(script):
        script = script.replace("SERVER", f'{COMMAND} "$@"')
        (launcher := folder / "shell").write_text(
            f'#!/bin/sh\nexec setsid -c bash -mc {shlex.quote(script)} - "$@"\n'
        )
        launcher.chmod(0o755)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        server = project.serve(
            "--log-file", "log", command=launcher, workers=2, start_new_session=False, **streams
        )
        masters.append(psutil.Process(server.status().pid))
        return server, masters[0], keyboard

    yield start
    for master in masters:
        master.kill()
    os.close(keyboard)
    os.close(terminal)


def test_a_background_job_that_touches_its_terminal_neither_scales_nor_stops(project, in_terminal):
    project.write("v1", ready="(os.system('head -c1; stty sane <&2'), print('hi', flush=True), 200)[2]")
    reader = f"(until [ -e {project.gate()} ]; do sleep 0.05; done; cat >/dev/null & read -r line </dev/tty)"
    server, master, _ = in_terminal(f"stty tostop; SERVER | {reader} & sleep 60")
    assert server.request("/ready")[0] == 200
    project.gate().touch()
    job = [each for each in psutil.Process(server.pid).children() if each != master]
    wait_until(lambda: psutil.STATUS_STOPPED in [each.status() for each in job], what="the kernel's TTIN")
    server.command("reload")
    assert server.status().wanted_workers == 2
    master.send_signal(signal.SIGTTIN)
    server.wait_settled(3)
    for each in job:
        each.kill()


def test_ctrl_z_suspends_every_process_until_the_job_goes_on(in_terminal):
    server, master, keyboard = in_terminal("SERVER; sleep 60")
    workers = [psutil.Process(each.pid) for each in server.workers()]
    os.write(keyboard, b"\x1a")
    wait_until(lambda: {each.status() for each in (master, *workers)} == {psutil.STATUS_STOPPED})
    master.resume()
    assert server.json()["pid"] in [each.pid for each in workers]
    server.command("scale", 3)
    assert "ERROR" not in (server.cwd / "log").read_text()
