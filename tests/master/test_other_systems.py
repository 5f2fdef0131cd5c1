"""The branches that only macOS and sandboxes take, as far as Linux can run them."""

import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from supervisor.offload import job_queue
from supervisor.system.spawning import spawn
from tests.support.clients import ask
from tests.support.server import ROOT

AS_ON_MACOS = """
import os, psutil, select, signal, socket, sys, time
real = os.uname()
os.uname = lambda: os.uname_result(("Darwin", *real[1:]))
sys.modules["setproctitle"] = None
del os.memfd_create, os.sched_getaffinity, select.POLLRDHUP, signal.sigwaitinfo, time.pthread_getcpuclockid
del socket.TCP_CORK, socket.TCP_INFO, socket.MSG_NOSIGNAL
socket.SO_ACCEPTCONN = 0x7FFF
os.process_cpu_count = os.cpu_count
def denied(process):
    raise psutil.AccessDenied(process.pid)
psutil.Process.memory_full_info = denied
"""


def in_flight(pid):
    """How many descriptors wait in the Unix sockets of a process."""
    lines = []
    for each in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):  # The process has closed this one since the listing.
            lines += each.read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("scm_fds"))


def test_threads_start_where_the_host_will_not_tell_the_allowed_cores(project, folder):
    (folder / "site").mkdir()
    denial = "import os\ndef denied(pid):\n    raise PermissionError\nos.sched_getaffinity = denied\n"
    (folder / "site/sitecustomize.py").write_text(denial)
    project.write("v1", startup="await asyncio.to_thread(note, 'thread')")
    server = project.serve("--max-memory", "200M", env={"PYTHONPATH": f"{ROOT}:{folder}/site"})
    assert project.notes("thread")
    server.status()  # This measures the worker, so that the leak does not count as its starting size.
    server.json("/leak?250")
    server.wait_for_log("Recycled worker 0 of release 1: its private memory")


def test_it_serves_moves_offloads_and_recycles_without_what_macos_lacks(project, folder):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(AS_ON_MACOS)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = {"bind": f"fd://{listener.fileno()}", "pass_fds": [listener.fileno()]}
        server = project.serve(
            "--preload",
            "--max-memory",
            "200M",
            "--stall-threshold",
            0,
            env={"PYTHONPATH": f"{ROOT}:{folder}/site"},
            **options,
        )
    # The handoff queue and the job queue are each anchored.
    assert in_flight(server.pid) == 2
    connection = server.http()
    assert ask(connection, "/job")["job"] == ask(connection, "/job")["job"]
    server.command("reload")
    [worker] = server.wait_settled(1)
    server.status()  # This measures the worker, so that the leak does not count as its starting size.
    assert ask(connection, "/leak?250")["pid"] == worker.pid
    server.wait_for_log("Recycled worker 0 of release 2: its private memory")
    server.signal(signal.SIGTTIN)
    server.wait_settled(2)
    assert not any(
        "supervisor: worker" in " ".join(each.cmdline()) for each in psutil.Process(server.pid).children()
    )
    assert server.stop() == 0
    assert "WARNING" not in server.log and "ERROR" not in server.log


def test_jobs_are_counted_where_their_control_bytes_are_too(monkeypatch):
    readable = job_queue._readable
    monkeypatch.setattr(job_queue, "_readable", lambda sock: readable(sock) * 21)
    monkeypatch.setattr(job_queue, "_job_size", job_queue._job_size.__wrapped__)
    queue = job_queue.JobQueue.create()
    assert [queue.put(0) and queue.waiting for _ in range(3)] == [1, 2, 3]
    queue.close()


def test_a_descriptor_keeps_its_number_without_a_dup2_to_itself(monkeypatch):
    def ignoring_such_moves(*arguments, file_actions, **options):
        return real(*arguments, file_actions=[each for each in file_actions if each[1] != each[2]], **options)

    real = os.posix_spawn
    monkeypatch.setattr(os, "posix_spawn", ignoring_such_moves)
    reader, writer = os.pipe()
    pid = spawn(["/bin/sh", "-c", f"echo hi >/dev/fd/{writer}"], {}, {writer: writer}, ())
    os.close(writer)
    with open(reader) as pipe:
        assert (pipe.read(), os.waitpid(pid, 0)[1]) == ("hi\n", 0)
