"""`supervisor top`, on a pseudo-terminal read through a terminal emulator."""

import os
import select
import subprocess
import termios

import pyte
import pytest

from tests.support.clients import Traffic, begin
from tests.support.server import COMMAND, wait_until


@pytest.mark.parametrize(("columns", "lines"), [(50, 16), (160, 40)])
def test_it_shows_rates_the_blocker_and_events_at_any_size_and_quits(project, columns, lines):
    server = project.serve(workers=2)
    screen = pyte.Screen(columns, lines)
    stream = pyte.ByteStream(screen)
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (lines, columns))
    modes = termios.tcgetattr(theirs)
    environment = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    command = [COMMAND, "top", "--interval", "0.2", "--control", server.control]
    top = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)

    def shown():
        while select.select([ours], [], [], 0.02)[0]:
            stream.feed(os.read(ours, 65536))
        return "\n".join(screen.display)

    try:
        with Traffic(server, clients=2):
            wait_until(lambda: "P99" in (text := shown()) and "ms" in text and "Serving shop:app" in text)
            wait_until(lambda: columns < 100 or "█" in shown())
        stuck = begin(server, "/block?80")
        wait_until(lambda: "is blocked by GET /block at" in shown())
        stuck.close()
        os.write(ours, b"q")
        wait_until(lambda: shown() and top.poll() is not None)
        assert (top.returncode, termios.tcgetattr(theirs)) == (0, modes)
    finally:
        top.kill()
        os.close(ours)
        os.close(theirs)


def test_without_a_terminal_it_names_the_alternative(project):
    assert "status --json" in project.serve().command("top", check=False).stderr
