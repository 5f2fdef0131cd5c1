"""The examples in the manual, run as they are written."""

import ast
import asyncio
import inspect
import re
import shlex
from contextlib import asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from supervisor import cluster, throttle
from tests.support.server import ROOT


@dataclass
class User:
    name: str
    roles: set[str]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


async def run(page, part, **names):
    """Run the one example that holds `part`. `names` stand for the reader's own code."""
    (source,) = [each for each in examples(page, "python") if part in each]
    names |= {"cluster": cluster, "throttle": throttle, "asynccontextmanager": asynccontextmanager}
    result = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result
    return SimpleNamespace(**names)


async def test_state_and_locks(backend):
    assert (await run("cluster.md", "session:7")).hits == 1
    assert (await run("cluster.md", "type=User", User=User)).user == User("ada", {"admin"})
    first = await run("cluster.md", "fencing_token", storage=AsyncMock(), invoice=None)
    second = await run("redis.md", "UPDATE", db=AsyncMock(), total=5)
    assert second.db.execute.call_args.args[-1] > first.storage.write.call_args.kwargs["fencing_token"]

    async with (await run("cluster.md", "database_budget", psycopg=AsyncMock(), DSN="")).connection():
        with pytest.raises(cluster.WaitTimeout):
            await cluster.semaphore("db", 1, timeout=0).__aenter__()

    await asyncio.to_thread((await run("cluster.md", "def checkout")).checkout, None)
    assert await cluster.state.get("sold") == 1


async def test_messages(backend):
    heard = asyncio.Queue()

    async def iter_text():
        yield "hello"
        assert await heard.get() == {"text": "hello"}

    websocket = SimpleNamespace(accept=AsyncMock(), iter_text=iter_text, send_json=heard.put)
    await (await run("cluster.md", "def chat", asyncio=asyncio)).chat(websocket)

    asking = await run("cluster.md", "cache size", cache=[1, 2])
    async with asking.lifespan(None):
        assert await asking.first_workers_cache_size() == 2


async def test_jobs():
    started = asyncio.Event()

    async def run_scheduler():
        started.set()

    jobs = await run("cluster.md", "run_scheduler", migrate=AsyncMock(), run_scheduler=run_scheduler)
    async with cluster.local(), jobs.lifespan(None):
        await started.wait()
    jobs.migrate.assert_awaited_once()


async def test_the_fixture():
    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            for _ in range(2):
                await send({"type": (await receive())["type"] + ".complete"})
        else:
            await PlainTextResponse(str(await cluster.state.incr("hits")))(scope, receive, send)

    as_is = SimpleNamespace(fixture=lambda function: function)
    example = await run("cluster.md", "fixture", pytest=as_is, TestClient=TestClient, app=app)
    assert [client.get("/").text for _ in range(2) for client in example.client()] == ["1", "1"]


async def test_middleware(backend):
    site = PlainTextResponse("")
    for part, passes in [("import throttle", 100), ("health_check", 101)]:
        client = TestClient((await run("rate-limits.md", part, app=site)).app)
        assert [client.get("/health").status_code for _ in range(101)].count(200) == passes

    client = TestClient((await run("overload.md", "Admission", app=site)).app)
    await throttle.set_overload("on")
    assert [client.post(path).status_code for path in ["/", "/health", "/webhooks/pay"]] == [503, 200, 200]


def test_the_shell(serve):
    server = serve("tests.cluster.app:app")
    lines = "".join(examples("cluster.md", "sh") + examples("overload.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if " run " not in line]
    output = "".join(server.command(*command).stdout for command in commands)
    assert output.splitlines() == ['{"text": "Back at noon"}', "on", "off", "auto", "auto"]
