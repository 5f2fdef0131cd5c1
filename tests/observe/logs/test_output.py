"""The logs, from outside."""

import json
import os
import pty
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.commands import error_of, supervisor
from tests.support.server import wait_until

LONG = "x" * 1900


def ask_many(server, count, path):
    with closing(server.http()) as connection:
        for _ in range(count):
            connection.request("GET", path)
            assert connection.getresponse().read()


def test_access_lines_never_interleave(project):
    server = project.serve(workers=3, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    pids = {(str(each.slot), str(each.pid)) for each in server.workers()}
    with ThreadPoolExecutor(7) as pool, server.process.stdout as pipe:
        reading = pool.submit(pipe.read)
        list(pool.map(lambda letter: ask_many(server, 100, f"/{letter * 1900}"), "abcdef"))
        server.stop()
        lines = [line for line in reading.result().decode().splitlines() if "[master " not in line]
    shape = r'\S+ \[worker (\d) pid (\d+)\] 127.0.0.1 "GET /(.)\3{1899} HTTP/1.1" 200 \d+ \d+us'
    assert len(lines) == 600
    assert {re.fullmatch(shape, line).group(1, 2) for line in lines} <= pids


def test_json_covers_messages_tracebacks_and_access_lines(project):
    server = project.serve("--log-format", "json")
    pid = server.json('/a"b\\c?d=%s')["pid"]
    assert server.request("/block?x")[0] == 500
    server.stop()
    first, second = map(json.loads, server.output.splitlines())
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", first["time"])
    assert [first[key] for key in ("slot", "pid", "target", "status")] == [0, pid, "/a%22b%5Cc?d=%s", 200]
    assert second["status"] == 500
    records = [json.loads(line) for line in server.log.splitlines()]
    (error,) = [each for each in records if each["level"] == "error"]
    assert (error["slot"], error["pid"], error["message"]) == (0, pid, "Exception in GET /block")
    assert "ValueError" in error["exception"]
    assert (records[0]["role"], records[0]["pid"]) == ("master", server.pid)


def test_a_failed_start_is_json_too():
    result = supervisor("run", "absent:app", "--port", 0, "-w", 1, "--log-format", "json")
    assert result.returncode == 1 and "no module 'absent'" in json.loads(result.stderr)["message"]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_and_a_file_none(project, no_color):
    near, far = pty.openpty()
    server = project.serve(stderr=far, env={"TERM": "xterm", "NO_COLOR": no_color})
    server.json()
    server.stop()
    shown = os.read(near, 65536)
    os.close(near), os.close(far)
    assert b"INFO" in shown and (b"\x1b[32mINFO" in shown) != bool(no_color)
    assert "200" in server.output and "\x1b" not in server.output


def test_log_files_reopen(project, folder):
    (logs := folder / "logs").mkdir()
    server = project.serve(
        "--log-file", "logs/server", "--access-log-file", "logs/access", "--log-level", "debug"
    )
    server.json("/before")
    wait_until(lambda: "/before" in (logs / "access").read_text())
    old = logs.rename(folder / "old")
    server.signal(signal.SIGUSR1)
    wait_until(lambda: "Reopened" in (old / "server").read_text())
    assert "the old file stays in use" in (old / "server").read_text()
    logs.mkdir()
    server.signal(signal.SIGUSR1)
    wait_until((logs / "access").exists)
    server.json("/after")
    server.stop()
    assert re.findall(r"GET (\S+)", (logs / "access").read_text()) == ["/after"]
    assert "Stopping" in (logs / "server").read_text()
    assert server.log + server.output == ""


def test_a_log_file_that_cannot_be_opened_gets_one_line():
    assert "cannot open the log file /no/such" in error_of(
        "run", "a:b", "--port", 0, "--log-file", "/no/such"
    )


def test_a_blocked_pipe_stalls_nothing_and_the_loss_is_reported(project):
    server = project.serve(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    ask_many(server, 5000, f"/{LONG}")
    server.command("reload")
    with ThreadPoolExecutor(1) as pool, server.process.stdout as pipe:
        reading = pool.submit(lambda: any(b"log lines were dropped" in line for line in pipe))
        try:
            wait_until(lambda: server.json() and reading.done())
        finally:
            server.stop()
    assert reading.result() and server.process.returncode == 0


def test_closed_standard_streams_do_no_harm(project):
    server = project.serve(preexec_fn=lambda: os.closerange(0, 3))
    assert server.json()["version"] == "v1"
    assert os.readlink(f"/proc/{server.pid}/fd/1") == os.devnull


def test_a_dash_is_the_usual_stream_and_beats_a_weaker_file(project, folder):
    (folder / "asgi-supervisor.toml").write_text('log-file = "messages"\naccess-log-file = "-"')
    server = project.serve("--log-file", "-")
    server.json()
    server.wait_for_log("Serving")
    wait_until(lambda: "GET / HTTP/1.1" in server.output)
    assert not (folder / "-").exists() and not (folder / "messages").exists()
