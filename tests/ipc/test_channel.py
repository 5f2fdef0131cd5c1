"""One bad message costs only itself, and never passes in silence."""

import asyncio
import socket

import pytest

from supervisor.ipc import framing
from supervisor.ipc.channel import Channel
from supervisor.observe.logs.messages import Log


@pytest.fixture
async def pair():
    loop = asyncio.get_running_loop()
    received = asyncio.Queue()

    def take(message):
        assert message.text != "raises"
        received.put_nowait(message.text)

    near, far = socket.socketpair()
    ends = [Channel(loop, each, lambda: received.put_nowait("closed")) for each in (near, far)]
    ends[1].listen(Log, take)
    yield ends[0], received
    for each in ends:
        each.close()


@pytest.mark.parametrize(
    ("text", "logged"),
    [
        (None, "Skipped a message from another process that cannot be read"),
        (object(), "Dropped a Log message that cannot be sent"),
        ("x" * 2000, "is over the limit"),
        ("raises", "Internal error while handling a Log message"),
    ],
    ids=["undecodable", "unencodable", "too large", "handler fails"],
)
async def test_the_rest_of_its_batch_arrives(pair, caplog, monkeypatch, text, logged):
    monkeypatch.setattr(framing, "MAX_FRAME_SIZE", 1000)
    channel, received = pair
    for each in ("before", text, "after"):
        channel.send(Log(each))
    assert [await received.get(), await received.get()] == ["before", "after"]
    assert logged in caplog.text


async def test_text_that_is_not_unicode_arrives_escaped(pair):
    channel, received = pair
    channel.send(Log("caf\udce9"))
    assert await received.get() == "caf\\udce9"


async def test_a_stream_that_has_lost_its_framing_is_closed_with_the_cause(pair, caplog):
    channel, received = pair
    channel._socket.send(b"printed to the wrong descriptor")
    assert await received.get() == "closed"
    assert "Closing a channel between processes" in caplog.text
