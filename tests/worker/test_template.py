"""What a release pins, with and without --preload."""

import os
import py_compile
import shutil
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from tests.support.commands import supervisor
from tests.support.server import wait_until


def spare_of(server, release=1):
    with suppress(psutil.NoSuchProcess):  # A go-between of the double fork.
        for child in psutil.Process(server.pid).children():
            if f"supervisor: spare {release}" in " ".join(child.cmdline()):
                return child
    return None


def kill_first_worker(server, count):
    os.kill(server.workers()[0].pid, signal.SIGKILL)
    wait_until(lambda: server.status().workers[0].restarts)
    return server.wait_settled(count)[0]


@pytest.mark.parametrize("how", ["working folder", "--app-dir"])
def test_a_reload_follows_a_moved_release_symlink(project, how):
    project.write("v1", to="v1")
    project.write("v2", to="v2")
    current = project.folder / "current"
    current.symlink_to("v1")
    server = project.serve(cwd=current) if how == "working folder" else project.serve("--app-dir", current)
    current.unlink()
    current.symlink_to("v2")
    kill_first_worker(server, 1)
    assert server.json()["version"] == "v1"
    server.command("reload")
    shutil.rmtree(project.folder / "v1")
    pid = server.wait_settled(1)[0].pid
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: [worker for worker in server.workers() if worker.pid != pid])
    assert server.json()["version"] == "v2"
    assert server.status().directory == str(project.folder / "v2")


def test_a_reload_picks_up_a_new_dependency_and_the_env_file(project):
    (project.folder / ".env").write_text("COLOUR=red\nSHAPE=round\n")
    server = project.serve("--env-file", ".env")
    (project.folder / ".env").write_text("COLOUR=blue\n")
    (project.folder / "new_dependency.py").touch()
    project.write("v2", on_import="import new_dependency")
    server.command("reload")
    server.wait_settled(1)
    assert [server.json(f"/env?{name}")["value"] for name in ("COLOUR", "SHAPE")] == ["blue", None]


def test_a_reload_sees_a_save_of_the_same_size_in_the_same_second(project):
    saved = (project.folder / "shop.py").stat().st_mtime + 60
    os.utime(project.folder / "shop.py", (saved, saved))
    server = project.serve(env={"PYTHONDONTWRITEBYTECODE": ""})
    project.write("v2")
    os.utime(project.folder / "shop.py", (saved, saved))
    server.command("reload")
    server.wait_settled(1)
    assert server.json()["version"] == "v2"


def test_no_file_of_the_app_is_deleted_or_changed(project, folder):
    def contents():
        return {
            path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "notes"
        }

    (folder / "helper.py").write_text("name = 'helper'")
    py_compile.compile(folder / "helper.py")
    project.write("v1", on_import="import helper")
    py_compile.compile(folder / "shop.py", folder / "shop.pyc")
    (folder / "shop.py").unlink()
    before = contents()
    assert supervisor("check", "shop:app", cwd=folder).returncode == 0
    project.serve(env={"PYTHONDONTWRITEBYTECODE": ""}).command("reload")
    assert contents() == before


def test_a_source_that_has_settled_is_cached_as_usual(project, folder):
    os.utime(folder / "shop.py", (1, 1))
    project.serve(env={"PYTHONDONTWRITEBYTECODE": ""})
    assert list(folder.glob("__pycache__/shop.*.pyc"))


def test_with_preload_a_crashed_worker_comes_back_though_the_code_on_disk_is_broken(project):
    server = project.serve("--preload")
    project.write("v2", on_import="def (")
    assert kill_first_worker(server, 1).changed_code is None
    assert server.json()["version"] == "v1"


def test_without_preload_log_and_status_say_that_a_respawn_loaded_changed_code(project):
    server = project.serve()
    assert server.workers()[0].changed_code is None
    project.write("v2")
    assert kill_first_worker(server, 1).changed_code == str(project.folder / "shop.py")
    server.wait_for_log("loaded code that changed")
    assert "newer than its release" in server.command("status").stdout


def test_a_preloaded_200_mb_app_is_in_memory_once_and_reloads(project):
    ballast = "ballast = [os.urandom(1000) * 1000 for _ in range(200)]"
    project.write("v1", on_import=ballast)
    server = project.serve("--preload", "--max-memory", "100M", workers=4)
    project.write("v2", on_import=ballast)
    server.command("reload")
    server.wait_settled(4)
    assert server.json()["version"] == "v2"
    spare = wait_until(lambda: spare_of(server, release=2))
    pids = [spare.pid, *(worker.pid for worker in server.workers())]
    # The sixth share is the template's.
    assert sum(psutil.Process(pid).memory_full_info().pss for pid in pids) * 6 / 5 < 300e6
    wait_until(lambda: server.workers()[0].uptime > 1)
    assert "ecycled" not in server.log


@pytest.mark.parametrize(
    ("code", "named"),
    [
        (
            "import threading; threading.Thread(target=time.sleep, args=(9,), name='poller').start()",
            "'poller'",
        ),
        (
            "import socket; kept = socket.create_connection(('127.0.0.1', PORT))",
            "connection to 127.0.0.1:PORT",
        ),
        ("import sqlite3; kept = sqlite3.connect('shop.db'); kept.execute('create table t (c)')", "shop.db"),
    ],
    ids=["thread", "socket", "sqlite"],
)
def test_preload_refuses_and_names_what_a_fork_would_corrupt(project, code, named):
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = str(database.getsockname()[1])
        project.write("v1", on_import=code.replace("PORT", port))
        server = project.serve("--preload", wait=False)
        assert server.wait() == 1
    [line] = server.log.splitlines()
    assert named.replace("PORT", port) in line


def test_with_preload_a_spare_fork_replaces_a_crashed_worker_and_is_not_needed(project):
    server = project.serve("--preload", workers=2)
    first = wait_until(lambda: spare_of(server))
    assert kill_first_worker(server, 2).pid == first.pid
    (second := wait_until(lambda: spare_of(server))).kill()
    wait_until(lambda: not second.is_running())
    os.kill(server.workers()[1].pid, signal.SIGKILL)
    wait_until(lambda: server.status().workers[1].restarts)
    assert server.wait_settled(2)[1].last_exit == "signal SIGKILL"
