"""The master as a process: its user, its pid file, and life as PID 1."""

import os
import pwd
import signal
import subprocess

import psutil
import pytest

from supervisor.master.pid_file import PidFile
from supervisor.settings import StartupError
from tests.support.commands import error_of
from tests.support.namespaces import command_for_any_user, need_namespaces
from tests.support.server import COMMAND, ROOT, is_running, wait_until


def launcher(folder, line):
    (path := folder / "launch").write_text(f'#!/bin/sh\nexec {line} "$@"\n')
    path.chmod(0o755)
    return path


def test_a_template_that_dies_at_once_is_noticed_even_if_sigchld_came_ignored(project, folder):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(
        "import os, sys\n'supervisor.worker' in sys.orig_argv and os._exit(7)"
    )
    server = project.serve(
        env={"PYTHONPATH": str(folder / "site")},
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        wait=False,
    )
    server.wait_for_log("the template of release 1 failed: exit code 7")


FAILING_ONCE = """
import sys
if "run" in sys.orig_argv:
    from supervisor.master.control import ControlServer
    from supervisor.master.lifecycle.actions import Promote
    perform = ControlServer.perform
    ControlServer.perform = lambda self, action: 1 / 0 if type(action) is Promote else perform(self, action)
"""


def test_an_error_in_one_action_is_logged_and_the_others_are_carried_out(project, folder):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(FAILING_ONCE)
    server = project.serve(workers=2, env={"PYTHONPATH": f"{ROOT}:{folder}/site"})
    server.command("reload")
    assert server.json()["pid"] in [worker.pid for worker in server.wait_settled(2)]
    wait_until(lambda: server.log.count("Internal error while handling Promote") == 4)


def test_it_serves_from_a_folder_whose_name_is_not_utf8(project, folder):
    project.write("v1", to=(name := os.fsdecode(b"caf\xe9")))
    server = project.serve(cwd=folder / name)
    server.json("/block?0.3")
    server.command("reload")
    wait_until(lambda: server.status().worst_offenders)
    assert "caf\\udce9" in server.command("status").stdout
    assert "expected UTF-8 text" in error_of("run", "shop:app", "--app-dir", name, cwd=folder)


def test_admin_on_the_apps_own_address_is_named(folder):
    assert "--admin needs an address of its own" in error_of(
        "run", "a:b", "--port", "1", "--admin", "127.0.0.1:1", cwd=folder
    )


def test_privileges_are_dropped_for_good_and_children_still_die_with_the_master(project, folder):
    command, nobody = command_for_any_user(folder), pwd.getpwnam("nobody")
    (folder / "notes").chmod(0o666)
    flags = ["--user", "nobody", "--umask", "027", "--bind", "127.0.0.1:0"]
    server = project.serve(*flags, command=command, extra_groups=[0, 4], bind=f"unix:{folder}/app.sock")
    server.command("reload")
    server.wait_settled(1)
    assert server.json("/env?HOME")["value"] == nobody.pw_dir
    assert (folder / "app.sock").stat().st_uid == nobody.pw_uid
    assert server.workers()[0].private_memory
    children = wait_until(lambda: len(found := psutil.Process(server.pid).children()) == 3 and found)
    for process in (psutil.Process(server.pid), *children):
        assert (set(process.uids()), set(process.gids())) == ({nobody.pw_uid}, {nobody.pw_gid})
        with open(f"/proc/{process.pid}/status") as file:
            status = dict(line.split(":", 1) for line in file)
        assert (status["Groups"].split(), status["Umask"].strip()) == ([], "0027")

    with server.connect() as sock:
        sock.sendall(b"GET /block?60 HTTP/1.0\r\n\r\n")
        project.wait_for("blocking")
        server.signal(signal.SIGKILL)
        wait_until(lambda: not any(is_running(each.pid) for each in children))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--user", "no-such-user"], "no user 'no-such-user'"), (["--user", "54321"], "give --group too")],
)
def test_an_unknown_user_gets_one_line(flags, reason):
    assert reason in error_of("run", "a:b", "--port", 0, *flags)


def test_the_pid_file_keeps_a_second_instance_out_and_goes_with_the_first(project, folder):
    (path := folder / "pid").write_text("99999999\n")
    server = project.serve("--pid-file", "pid")
    assert "a running server holds" in error_of(
        "run", "shop:app", "--port", 0, "--pid-file", path, cwd=folder
    )
    assert path.read_text() == f"{server.pid}\n"
    server.stop()
    assert not path.exists()


def test_a_pid_file_never_overwrites_another_file(folder):
    (precious := folder / "precious").write_text("keep me")
    (folder / "link").symlink_to(precious)
    for name, reason in (("link", "symlink"), ("precious", "other than a pid")):
        with pytest.raises(StartupError, match=reason):
            PidFile(folder / name)
    assert precious.read_text() == "keep me"


def test_as_pid_1_it_reaps_orphans_and_obeys_signals(project, folder):
    flags = ["-r", "-p", "-f", "--kill-child", "--mount-proc"]
    need_namespaces(*flags)
    project.write("v1", startup="os.system('sleep 60 &')")
    server = project.serve(command=launcher(folder, f"unshare {' '.join(flags)} {COMMAND}"))
    assert server.status().pid == 1
    (master,) = psutil.Process(server.pid).children()
    (orphan,) = wait_until(lambda: [each for each in master.children() if each.name() == "sleep"])
    orphan.kill()
    wait_until(lambda: not psutil.pid_exists(orphan.pid), what="the orphan to be reaped")
    master.send_signal(signal.SIGHUP)
    wait_until(lambda: server.status().release == 2)
    master.terminate()
    assert (server.wait(), len(project.notes("shutdown"))) == (0, 2)


def test_with_no_folder_to_write_to_it_serves_and_obeys_signals(project, folder):
    need_namespaces("-r", "-m")
    places = [folder, "/tmp", "/dev/shm", "/run", os.path.expanduser("~")]
    script = "; ".join(f"mount --rbind {each} {each}; mount -o remount,bind,ro {each}" for each in places)
    script += f"; cd {folder}; ! touch x 2>/dev/null; exec {COMMAND} run shop:app --port 0 -w 1"
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
    command = ["unshare", "-r", "-m", "sh", "-ec", script]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "No folder can hold the control socket" in process.stderr.readline()
            assert "Serving shop:app" in process.stderr.readline()
        finally:
            process.terminate()
    assert process.returncode == 0
