"""What publish, subscribe, ask and answer promise, on both back ends."""

import asyncio
import uuid

import pytest

from supervisor import cluster

pytestmark = pytest.mark.usefixtures("backend")


async def take(messages, count):
    return [await anext(messages) for _ in range(count)]


async def test_each_subscriber_gets_its_own_copy_of_each_message_in_order():
    await cluster.publish("chat", "too early")
    async with cluster.subscribe("chat") as first, cluster.subscribe("chat") as second:
        await cluster.publish("other", "elsewhere")
        await asyncio.gather(*(cluster.publish("chat", [number]) for number in range(500)))
        ones, twos = await take(first, 500), await take(second, 500)
    assert ones == twos == [[number] for number in range(500)]
    assert ones[0] is not twos[0]


async def test_subscribers_come_and_go_without_disturbing_each_other():
    for number in range(20):
        cancelled = asyncio.create_task(cluster.subscribe("chat").__aenter__())
        await asyncio.sleep(0)
        cancelled.cancel()
        async with cluster.subscribe("chat") as staying:
            async with cluster.subscribe("chat") as leaving:
                pass
            await cluster.publish("chat", number)
            assert await anext(staying) == number
            assert [message async for message in leaving] == []


async def test_typed_messages():
    async with cluster.subscribe("ids", type=uuid.UUID) as messages:
        await cluster.publish("ids", "not an id")
        await cluster.publish("ids", sent := uuid.uuid4(), type=uuid.UUID)
        with pytest.raises(cluster.WrongType):
            await anext(messages)
        assert await anext(messages) == sent


async def test_p9_a_slow_subscriber_gets_an_error_in_place_of_a_gap():
    async with cluster.subscribe("chat", buffer=5) as slow, cluster.subscribe("chat") as quick:
        for number in range(20):
            await cluster.publish("chat", number)
        assert await take(quick, 20) == list(range(20))
        assert await take(slow, 5) == list(range(5))
        await cluster.publish("chat", "after the gap")
        with pytest.raises(cluster.SubscriberOverflow):
            await anext(slow)


async def test_ask_reaches_a_worker_by_slot_or_id():
    async def double(number):
        return number * 2

    async with cluster.answer("double", double), cluster.answer("id", uuid.UUID, type=uuid.UUID):
        replies = await asyncio.gather(*(cluster.ask(cluster.worker.slot, "double", n) for n in range(20)))
        assert replies == list(range(0, 40, 2))
        assert await cluster.ask(cluster.worker.id, "id", "0" * 32, type=uuid.UUID) == uuid.UUID(int=0)
        assert await asyncio.to_thread(cluster.blocking.ask, 0, "double", "a") == "aa"


async def test_ask_says_why_there_is_no_reply():
    async with cluster.answer("divide", lambda number: 1 / number):
        with pytest.raises(cluster.AskFailed, match="ZeroDivisionError"):
            await cluster.ask(0, "divide", 0)
        for worker, name in [(7, "divide"), ("stranger", "divide"), (0, "multiply")]:
            with pytest.raises(cluster.AskFailed, match="does not exist, or is not inside"):
                await cluster.ask(worker, name, 1)
    asked = asyncio.Queue()

    async def hang(message):
        asked.put_nowait(message)
        await asyncio.Future()

    async with cluster.answer("hang", hang):
        with pytest.raises(cluster.WaitTimeout):
            await cluster.ask(0, "hang", timeout=0.02)
        asking = asyncio.create_task(cluster.ask(0, "hang", "last", timeout=None))
        while await asked.get() != "last":
            pass
    with pytest.raises(cluster.AskFailed, match="went away"):
        await asking
