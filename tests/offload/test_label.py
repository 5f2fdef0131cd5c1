"""An offload process goes by one label wherever an operator meets it."""

import re

import pytest
from rich.console import Console

from supervisor.cli.top_history import History
from supervisor.cli.top_screen import Screen
from tests.observe.metrics.test_admin import APP_METRICS, Admin
from tests.support.server import wait_until


@pytest.mark.parametrize("width", [50, 80])
def test_status_top_and_metrics_agree(project, width):
    project.write("v1", on_import=APP_METRICS)
    server = project.serve("--offload", "/heavy", "--admin", "127.0.0.1:0", workers=1)
    [process] = wait_until(
        lambda: [each for each in server.status().offload.processes if each.state == "serving"]
    )
    assert re.search(rf"(?m)^offload-0 +{process.pid} ", server.command("status").stdout)

    (history := History()).add(server.status())
    console = Console(width=width, height=24)
    with console.capture() as top:
        console.print(Screen(history))
    assert re.search(r"(?m)^offload-0 +serving ", top.get())

    assert wait_until(lambda: Admin(server).metrics().get(("pid", "offload-0"))) == process.pid
