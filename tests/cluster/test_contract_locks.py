"""What locks, semaphores, `once` and `singleton` promise, on both back ends."""

import asyncio
import random
import threading

import pytest

from supervisor import cluster

pytestmark = pytest.mark.usefixtures("backend")


async def start(coroutine):
    """Run it until its first request has been handled."""
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    await cluster.state.get("round trip")
    return task


async def is_free(name):
    try:
        async with cluster.lock(name, timeout=0):
            return True
    except cluster.WaitTimeout:
        return False


async def test_a_lock_is_fair_and_its_tokens_rise():
    turns = []

    async def take(number):
        async with cluster.lock("a") as hold:
            turns.append((number, hold.token))

    async with cluster.lock("a") as first:
        waiters = [await start(take(number)) for number in range(10)]
        assert not turns
    await take(10)
    await asyncio.gather(*waiters)
    numbers, tokens = zip(*turns, strict=True)
    assert numbers == tuple(range(11))
    assert [first.token, *tokens] == sorted({first.token, *tokens})


async def test_a_wait_that_times_out_leaves_the_queue():
    async with cluster.lock("a"):
        assert (await is_free("a"), await is_free("b")) == (False, True)
        with pytest.raises(TimeoutError, match=r"lock 'a' was not free within 0\.02 s"):
            async with cluster.lock("a", timeout=0.02):
                pytest.fail("two holders")
    assert await is_free("a")


async def test_one_semaphore_object_serves_many_tasks_up_to_its_limit():
    budget, inside, full, peak = cluster.semaphore("db", 3), set(), asyncio.Event(), 0

    async def use():
        nonlocal peak
        async with budget as hold:
            inside.add(hold.token)
            peak = max(peak, len(inside))
            if peak == 3:
                full.set()
            await full.wait()
            await cluster.state.get("work")
            inside.remove(hold.token)

    await asyncio.gather(*(use() for _ in range(30)))
    assert peak == 3


async def test_cancellation_at_any_moment_leaks_nothing():
    chance, inside = random.Random(1), []

    async def take():
        async with cluster.lock("a"):
            inside.append(None)
            try:
                assert len(inside) == 1
                await cluster.state.get("work")
            finally:
                inside.pop()

    for _ in range(60):
        tasks = [asyncio.create_task(take()) for _ in range(4)]
        for task in chance.sample(tasks, 3):
            await (asyncio.sleep(0) if chance.random() < 0.4 else cluster.state.get("pause"))
            task.cancel()
        for result in await asyncio.gather(*tasks, return_exceptions=True):
            assert result is None or isinstance(result, asyncio.CancelledError)
    assert await is_free("a")


async def test_an_error_in_the_block_releases():
    with pytest.raises(KeyError):
        async with cluster.lock("a"):
            raise KeyError
    assert await is_free("a")


async def test_once_runs_once_while_the_others_wait():
    runs = []

    async def migrate():
        await cluster.state.get("work")
        runs.append(None)

    async def call(version):
        return await cluster.once("migrate", migrate, version=version), len(runs)

    assert sorted(await asyncio.gather(*(call("1") for _ in range(4)))) == [(False, 1)] * 3 + [(True, 1)]
    assert [await call("1"), await call("2"), await call("1")] == [(False, 1), (True, 2), (False, 2)]
    assert await cluster.state.keys() == []


async def test_a_failed_once_fails_those_who_wait_and_is_not_recorded():
    async def migrate():
        for _ in range(5):
            await cluster.state.get("work")
        raise KeyError("no such column")

    calls = [cluster.once("migrate", migrate, version="1") for _ in range(3)]
    runner, *waiters = await asyncio.gather(*calls, return_exceptions=True)
    assert type(runner) is KeyError
    assert all(type(error) is cluster.OnceFailed and "no such column" in str(error) for error in waiters)
    assert await cluster.once("migrate", lambda: None, version="1")


async def test_a_once_in_a_thread_keeps_its_lock_until_the_thread_ends():
    started, may_end, ended = threading.Event(), threading.Event(), threading.Event()

    def migrate():
        started.set()
        may_end.wait(20)
        ended.set()

    running = asyncio.create_task(cluster.once("migrate", migrate, version="1"))
    await asyncio.to_thread(started.wait)
    running.cancel()
    with pytest.raises(cluster.WaitTimeout):
        await cluster.once("migrate", migrate, version="1", timeout=0.05)
    may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert ended.is_set()


async def test_two_versions_of_a_once_never_overlap():
    steps = []

    async def migrate():
        steps.append("begin")
        for _ in range(5):
            await cluster.state.get("work")
        steps.append("end")

    await asyncio.gather(*(cluster.once("migrate", migrate, version=version) for version in "12"))
    assert steps == ["begin", "end", "begin", "end"]


async def test_a_singleton_passes_on_only_after_its_clean_up():
    events = asyncio.Queue()

    def job(name):
        async def run():
            events.put_nowait(f"{name} starts")
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.05)
                events.put_nowait(f"{name} stops")

        return run

    first = await cluster.singleton("scheduler", job("first")).__aenter__()
    assert await events.get() == "first starts"
    token = first.token
    async with cluster.singleton("scheduler", job("second")) as second:
        await cluster.state.get("round trip")
        assert second.token is None
        await first.__aexit__()
        assert [await events.get(), await events.get()] == ["first stops", "second starts"]
        assert first.token is None
        assert second.token > token


async def test_a_singleton_that_raises_is_logged_and_restarted_until_the_drain(backend, caplog):
    runs, restarted, stopped = [], asyncio.Event(), asyncio.Event()

    async def job():
        runs.append(None)
        if len(runs) == 1:
            raise KeyError("bad schedule")
        restarted.set()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    async with cluster.singleton("scheduler", job):
        await restarted.wait()
        assert "bad schedule" in caplog.text
        assert not cluster.worker.draining
        backend.drain()
        await cluster.worker.wait_for_drain()
        await stopped.wait()
    assert len(runs) == 2
