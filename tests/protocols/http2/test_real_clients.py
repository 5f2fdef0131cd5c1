import json
import random
import re
import subprocess

import pytest

from tests.cluster.backends import require
from tests.protocols.probing import Probe
from tests.protocols.tls.certificates import TlsProbe
from tests.support.server import wait_until

pytestmark = pytest.mark.outside

LARGE = random.Random(0).randbytes(5_000_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with TlsProbe(tmp_path_factory.mktemp("tls"), "--http2", "--no-access-log", workers=2) as server:
        server.url = f"https://127.0.0.1:{server.port}"
        yield server


def run(program, *arguments, **options):
    return subprocess.run(
        [require(program), *arguments], capture_output=True, check=True, timeout=60, **options
    ).stdout


def test_curl(server):
    curl = "curl", "--noproxy", "*", "--cacert", server.authority
    for flag, version in ("--http2", "2"), ("--http1.1", "1.1"):
        assert json.loads(run(*curl, flag, f"{server.url}/who"))["http_version"] == version
        assert run(*curl, flag, "--data-binary", "@-", f"{server.url}/echo", input=LARGE) == LARGE
        with pytest.raises(subprocess.CalledProcessError):
            run(*curl, flag, f"{server.url}/breaks_midway")
    with Probe("--http2") as plain:
        for flag, version in ("--http2-prior-knowledge", "2"), ("--http2", "1.1"):
            assert json.loads(run(*curl, flag, f"{plain.url}/who"))["http_version"] == version


def test_nghttp_with_small_windows_and_tables_padding_and_continuations(server, folder):
    (folder / "body").write_bytes(LARGE)
    for table in "0", "100", "65536":
        oddities = "-w14", "-W15", "-c", table, "-b", "200", "--trailer", "a: b"
        assert run("nghttp", *oddities, "-d", folder / "body", f"{server.url}/echo") == LARGE
    shown = run(
        "nghttp",
        "-v",
        "--continuation",
        "-H",
        "te: trailers",
        f"{server.url}/trailers",
        f"{server.url}/hints",
    )
    assert b":status: 103" in shown and b") b: 2" in shown


def test_chromium_across_reloads(server):
    from playwright.sync_api import sync_playwright

    chromium = require("chromium", "chromium-browser", "google-chrome")
    start = """() => {
        const post = async () => {
            const seen = [];
            while (!window.done) seen.push(await (await fetch("/who", {method: "POST", body: "x"})).json());
            return seen;
        };
        window.loops = Promise.all([post(), post(), post(), post()]);
    }"""
    greeting = """() => new Promise(resolve => {
        new WebSocket(`wss://${location.host}/who_by_websocket`).onmessage = event => resolve(event.data);
    })"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(ignore_https_errors=True)
        page.goto(f"{server.url}/say?hello")
        page.evaluate(start)
        for _ in range(2):
            server.command("reload")
            server.wait_settled(2)
        seen = page.evaluate("async () => { window.done = true; return (await window.loops).flat(); }")
        assert {each["http_version"] for each in seen} == {"2"} and len({each["pid"] for each in seen}) > 1
        assert json.loads(page.evaluate(greeting))["scheme"] == "wss"


def test_p1_h2load_gets_each_answer_across_a_reload():
    """It never retries, and after a GOAWAY it gives up the requests that it had not sent yet."""
    with Probe("--http2") as server:
        command = [require("h2load"), "-c8", "-m8", "-n100000000", f"{server.url}/sleep?0.01"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as load:
            try:
                wait_until(lambda: server.output)
                server.command("reload")
                report = load.communicate(timeout=30)[0]
            finally:
                load.kill()
        server.stop()
        started, succeeded = map(int, re.search(r"(\d+) started, \d+ done, (\d+) succeeded", report).groups())
        assert server.output.count("GET /sleep") == succeeded >= started - 64
