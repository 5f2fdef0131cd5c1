"""The engine over real channels, with this test in the part of both the master and the workers."""

import asyncio
import socket
import tracemalloc

import pytest

from supervisor import cluster
from supervisor.cluster import messages as wire
from supervisor.cluster.in_master.engine import Engine
from supervisor.cluster.in_worker import link as link_module
from supervisor.cluster.in_worker.remote import link_over
from supervisor.cluster.in_worker.state import SharedState
from supervisor.cluster.messages import next_id
from supervisor.ipc.channel import Channel
from supervisor.master.lifecycle.actions import ForgetRelease
from supervisor.settings import Settings
from tests.cluster.backends import eventually

MIB = 1024**2


def summary(engine):
    engine.add_status(status := {})
    return status["shared_state"]


class Peer:
    def __init__(self, engine, slot, release):
        loop = asyncio.get_running_loop()
        near, far = socket.socketpair()
        self.served = Channel(loop, far, lambda: None)
        self.member = engine.join(self.served, slot=slot, release=release)
        self.link, self.channel = link_over(loop, near)
        self.state = SharedState(lambda: self.link)
        self.events = asyncio.Queue()

    def call(self, kind, *fields):
        return self.link.call(kind(next_id(), *fields))

    def register(self, kind, *fields):
        return self.link.register(kind(next_id(), *fields), self.events.put_nowait)


@pytest.fixture
async def engine():
    return Engine(asyncio.get_running_loop(), Settings(app="a:b", state_memory=8 * MIB), [])


@pytest.fixture
async def join(engine):
    peers = []

    def join(slot=0, release=1):
        peers.append(Peer(engine, slot, release))
        return peers[-1]

    yield join
    for peer in peers:
        peer.member.leave()
        peer.channel.close()
        peer.link.disconnect()


async def test_a_lock_passes_on_a_confirmed_exit_and_not_on_a_closed_channel(join):
    holder, dead_waiter, waiter = join(), join(), join()
    token = await holder.register(wire.Acquire, "a", 1, True)
    assert await dead_waiter.register(wire.Acquire, "a", 1, True) is None
    assert await waiter.register(wire.Acquire, "a", 1, True) is None
    dead_waiter.member.leave()
    holder.channel.close()
    while not holder.served.closed:
        await asyncio.sleep(0)
    await waiter.state.get("round trip")
    assert waiter.events.empty()
    holder.member.leave()
    assert (await waiter.events.get()).token > token


async def test_p9_a_peer_that_reads_no_replies_does_not_grow_the_master(join):
    frozen, other = join(), join()
    await other.state.set("large", bytes(MIB))
    frozen.channel.pause_reading()
    replies = [frozen.call(wire.Get, "large") for _ in range(100)]
    for _ in range(50):
        await other.state.incr("n")
    assert 0 < frozen.served.backlog < 3 * MIB
    frozen.channel.resume_reading()
    assert all(len(reply) > MIB for reply in await asyncio.gather(*replies))


async def test_p9_tiny_messages_for_a_frozen_subscriber_take_no_more_memory_than_is_counted(join):
    frozen, publisher = join(), join()
    await frozen.register(wire.Subscribe, "topic")
    frozen.channel.pause_reading()
    await publisher.call(wire.Publish, "topic", bytes(MIB))
    tracemalloc.start()
    try:
        for number in range(3000):
            await publisher.call(wire.Publish, "topic", b"%d" % number)
        grown, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert grown < 3000 * 100
    frozen.channel.resume_reading()
    payloads = [(await frozen.events.get()).payload for _ in range(3001)]
    assert payloads[1:] == [b"%d" % number for number in range(3000)]


async def test_replies_and_messages_for_a_subscriber_that_lags_take_turns(join):
    lagging, publisher = join(), join()
    await publisher.state.set("large", bytes(MIB // 4))
    await lagging.register(wire.Subscribe, "topic")
    lagging.channel.pause_reading()
    for number in range(800):
        await publisher.call(wire.Publish, "topic", b"%10000d" % number)
    lagging.channel.resume_reading()
    await lagging.state.get("small")
    assert lagging.events.qsize() < 100
    replies = [lagging.call(wire.Get, "large") for _ in range(1000)]
    assert [int((await lagging.events.get()).payload) for _ in range(800)] == list(range(800))
    assert not replies[-1].done()
    await asyncio.gather(*replies)


async def test_a_peer_that_closes_while_it_is_paused_is_noticed(join):
    peer = join()
    await peer.state.set("large", bytes(MIB))
    peer.channel.pause_reading()
    for _ in range(10):
        peer.call(wire.Get, "large")
    while peer.served.backlog < MIB:
        await asyncio.sleep(0)
    peer.channel.close()
    async with asyncio.timeout(20):
        while not peer.served.closed:
            await asyncio.sleep(0)
    assert peer.served.backlog == 0


async def test_a_large_write_evicts_many_small_cache_entries(engine, join):
    state = join().state
    for batch in range(25):
        await state.set_many({f"{batch}:{n}": bytes(100) for n in range(1000)}, cache=True)
    for key in "abc":
        await state.set(key, bytes(2 * MIB - 5))
    with pytest.raises(cluster.StoreFull, match="--state-memory"):
        await state.set("d", bytes(2 * MIB - 5))
    assert summary(engine)["memory"] <= 8 * MIB
    assert list(await state.get_many(["0:0", "24:999", "a", "d"])) == ["24:999", "a"]


async def test_expired_keys_go_without_being_asked_for(engine, join):
    await join().state.set_many(dict.fromkeys(map(str, range(1000))), ttl=0.01)

    async def is_empty():
        return summary(engine) == {"backend": "master", "keys": 0, "memory": 0}

    await eventually(is_empty)


async def test_a_slot_names_the_worker_that_serves(join):
    old, new = join(release=1), join(release=2)
    await old.call(wire.Introduce, "old")
    await new.call(wire.Introduce, "new")
    old.member.serve()
    assert await old.call(wire.Locate, 0) == "old"
    new.member.serve()
    old.member.drain()
    assert (await old.call(wire.Locate, 0), await old.call(wire.Locate, 1)) == ("new", None)


async def test_a_releases_notes_go_with_it(engine, join):
    peer = join(release=1)
    await peer.call(wire.WriteNote, "by release", True, "")
    await peer.call(wire.WriteNote, "by version", False, "")
    engine.perform(ForgetRelease(1), None)
    assert await peer.call(wire.ReadNote, "by release", True) is None
    assert await peer.call(wire.ReadNote, "by version", False) == ""


async def test_p9_calls_to_a_silent_master_are_bounded(join, monkeypatch):
    monkeypatch.setattr(link_module, "_REPLY_TIMEOUT", 1)
    monkeypatch.setattr(link_module, "_MAX_PENDING", 100)
    monkeypatch.setattr(link_module, "_MAX_BACKLOG", MIB)
    peer = join()
    peer.served.pause_reading()
    calls = [peer.state.set("key", bytes(MIB)) for _ in range(3)] + [peer.state.get("key") for _ in range(99)]
    errors = [type(error) for error in await asyncio.gather(*calls, return_exceptions=True)]
    unknown, refused = cluster.OutcomeUnknown, cluster.LimitExceeded
    assert errors == [unknown] * 2 + [refused] + [unknown] * 98 + [refused]


async def test_a_large_broadcast_is_held_once_however_many_workers_get_it(join):
    publisher, subscribers, payload = join(), [join() for _ in range(16)], bytes(range(256)) * 4096
    for peer in subscribers:
        await peer.register(wire.Subscribe, "news")
        peer.channel.pause_reading()
    tracemalloc.start()
    try:
        for message in [b"before", payload, b"after"]:
            assert await publisher.call(wire.Publish, "news", message) == 16
        assert tracemalloc.get_traced_memory()[0] < 4 * MIB
    finally:
        tracemalloc.stop()
    for peer in subscribers:
        peer.channel.resume_reading()
        assert [(await peer.events.get()).payload for _ in range(3)] == [b"before", payload, b"after"]
