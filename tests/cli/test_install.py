"""The wheel, outside the checkout, and beside supervisord, whose package has the same name."""

import subprocess
import sys

import pytest

from tests.support.server import ROOT, Server

pytestmark = [pytest.mark.outside, pytest.mark.timeout(300)]

APP = """
from supervisor import cluster
async def app(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"%d" % await cluster.state.incr("hits")})
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_wheel_serves_alone_and_beside_supervisord_in_any_order(folder):
    def pip(*arguments):
        run(folder / "venv/bin/pip", "-q", "--disable-pip-version-check", *arguments, cwd=folder)

    def ours_works():
        with Server(
            "shop:app", cwd=folder, command=folder / "venv/bin/supervisor", env={"PYTHONPATH": ""}
        ) as server:
            assert server.json() == 1
        code = "from supervisor import server\nwith server.Supervisor('shop:app', port=0, workers=1): pass"
        run(folder / "venv/bin/python", "-c", code, cwd=folder)

    def theirs_works():
        assert run(folder / "venv/bin/supervisord", "--version", cwd=folder)[0].isdigit()

    (folder / "shop.py").write_text(APP)
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    pip("wheel", "--no-deps", ROOT)
    (wheel,) = folder.glob("*.whl")
    pip("install", "--no-compile", wheel)
    ours_works()
    for step, checks in [
        (("install", "supervisor"), [ours_works, theirs_works]),
        (("uninstall", "-y", "asgi-supervisor"), [theirs_works]),
        (("install", wheel), [ours_works, theirs_works]),
        (("uninstall", "-y", "supervisor"), [ours_works]),
    ]:
        pip(*step)
        for check in checks:
            check()
