import asyncio
import subprocess
import sys

import pytest

from supervisor import cluster


def test_outside_a_supervisor_every_call_names_the_fix():
    async def enter(manager):
        async with manager:
            pass

    for call in [
        lambda: asyncio.run(cluster.state.get("key")),
        lambda: asyncio.run(cluster.publish("topic", 1)),
        lambda: asyncio.run(cluster.once("name", print)),
        lambda: asyncio.run(cluster.ask(0, "name")),
        lambda: asyncio.run(enter(cluster.lock("name"))),
        lambda: asyncio.run(enter(cluster.subscribe("topic"))),
        lambda: asyncio.run(enter(cluster.singleton("name", print))),
        lambda: cluster.blocking.state.incr("key"),
        lambda: cluster.worker.slot,
    ]:
        with pytest.raises(cluster.NotAttached, match=r"cluster\.local\(\)"):
            call()


def test_local_serves_any_loop_and_starts_empty_each_time():
    for _ in range(2):
        with cluster.local():
            assert [asyncio.run(cluster.state.incr("n")) for _ in range(2)] == [1, 2]
            assert [asyncio.run(cluster.once("name", list)) for _ in range(2)] == [True, False]
            with pytest.raises(RuntimeError, match="inside another"), cluster.local():
                pass


async def test_the_end_of_local_ends_what_waits():
    async with cluster.local():
        messages = await cluster.subscribe("chat").__aenter__()
    with pytest.raises(cluster.Unavailable):
        await anext(messages)


def test_the_redis_package_is_imported_only_when_used():
    code = (
        "import sys, supervisor.assembly.children, supervisor.assembly.master; print('redis' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
