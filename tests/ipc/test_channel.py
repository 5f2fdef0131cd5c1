"""Messages keep their order and never block. A bad one costs only itself, and never passes in silence."""

import asyncio
import logging
import os
import random
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from supervisor.ipc import framing
from supervisor.ipc.blocking import BlockingChannel
from supervisor.ipc.channel import Channel
from supervisor.observe.logs.messages import Log
from supervisor.system.descriptors import close_all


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


class Note(framing.Message):
    number: int
    body: bytes = b""


class Stranger(framing.Message):
    pass


LARGE = random.Random(1).randbytes(2_000_000)


def frames_in(stream):
    frames = []
    while stream:
        end = framing.LENGTH.size + framing.LENGTH.unpack_from(stream)[0]
        frames.append(msgspec.msgpack.decode(stream[framing.LENGTH.size : end], type=list[Note]))
        stream = stream[end:]
    return frames


async def ticks():
    """Let the loop run what is due, and then poll its sockets."""
    for _ in range(3):
        await asyncio.sleep(0)


class Rig:
    """A channel, and the bare socket at its other end."""

    def __init__(self, **options):
        near, self.peer = socket.socketpair()
        self.peer.setblocking(False)
        self.events = asyncio.Queue()
        self.handle = self.events.put_nowait
        self.channel = Channel(
            asyncio.get_running_loop(), near, lambda: self.events.put_nowait("closed"), **options
        )
        self.channel.listen(Note, lambda message: self.handle(message))
        self.channel.on_drained = lambda: self.events.put_nowait("drained")

    def tell(self, *messages):
        self.peer.sendall(framing.encode_frame(messages))

    def take_bytes(self):
        stream = b""
        try:
            while data := self.peer.recv(1 << 20):
                stream += data
        except BlockingIOError:
            pass
        return stream

    def arrived(self):
        """The frames that have reached the peer, without a turn of the loop."""
        return frames_in(self.take_bytes())

    async def take_backlog(self):
        stream = b""
        while self.channel.backlog:
            stream += await asyncio.get_running_loop().sock_recv(self.peer, 50_000)
        return stream + self.take_bytes()

    def seen(self):
        return [self.events.get_nowait() for _ in range(self.events.qsize())]

    async def until_closed(self):
        events = []
        while (event := await self.events.get()) != "closed":
            events.append(event)
        return events


@pytest.fixture
async def make_rig():
    rigs = []

    def make(**options):
        rigs.append(Rig(**options))
        return rigs[-1]

    yield make
    for each in rigs:
        each.channel.close()
        each.peer.close()


@pytest.fixture
async def rig(make_rig):
    return make_rig()


async def test_the_messages_of_one_tick_leave_at_its_end_in_one_frame_and_in_order(rig):
    for batch in ([Note(1), Note(2), Note(3)], [Note(4), Note(5)]):
        for each in batch:
            rig.channel.send(each)
        assert rig.arrived() == []
        await asyncio.sleep(0)
        assert rig.arrived() == [batch]


async def test_send_now_takes_along_what_was_queued_before_it(rig):
    rig.channel.send(Note(1))
    rig.channel.send_now(Note(2))
    assert rig.arrived() == [[Note(1), Note(2)]]


@pytest.mark.parametrize("method", ["send", "send_with_next"])
@pytest.mark.parametrize(("size", "fitting"), [(0, 512), (40_000, 2)])
async def test_a_full_batch_leaves_at_once(rig, method, size, fitting):
    notes = [Note(number) for number in range(fitting + 1)]
    for each in notes:
        getattr(rig.channel, method)(each, size)
    assert rig.arrived() == [notes[:-1]]


async def test_replies_leave_together_as_soon_as_their_requests_are_handled(rig):
    rig.handle = rig.channel.send
    rig.tell(Note(1), Note(2))
    assert rig.channel.read()
    assert rig.arrived() == [[Note(1), Note(2)]]
    assert not rig.channel.read()


async def test_send_with_next_waits_for_another_message_or_a_flush(rig):
    rig.channel.send_with_next(Note(1), 0)
    await ticks()
    assert rig.arrived() == []
    rig.channel.send(Note(2))
    await ticks()
    assert rig.arrived() == [[Note(1), Note(2)]]
    rig.channel.send_with_next(Note(3), 0)
    rig.channel.flush()
    assert rig.arrived() == [[Note(3)]]


@pytest.mark.parametrize("size", [0, 5, len(LARGE)])
async def test_a_payload_arrives_as_the_last_field_and_in_its_turn(rig, size):
    rig.channel.send(Note(1))
    rig.channel.send_with_payload(Note(2), LARGE[:size])
    rig.channel.send_now(Note(3))
    assert frames_in(await rig.take_backlog()) == [[Note(1)], [Note(2, LARGE[:size])], [Note(3)]]


async def test_a_payload_that_has_to_wait_is_not_copied(make_rig):
    rigs = [make_rig() for _ in range(4)]
    tracemalloc.start()
    try:
        for each in rigs:
            each.channel.send_with_payload(Note(1), LARGE)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < len(LARGE) / 2


async def test_frames_that_the_socket_takes_in_parts_arrive_whole_and_in_order(rig):
    notes = [Note(number, LARGE if number % 100 == 0 else b"") for number in range(250)]
    for each in notes:
        rig.channel.send_now(each)
    assert frames_in(await rig.take_backlog()) == [[each] for each in notes]


async def test_a_large_frame_is_put_together_from_many_reads(rig):
    await asyncio.get_running_loop().sock_sendall(rig.peer, framing.encode_frame([Note(1, LARGE)]))
    assert await rig.events.get() == Note(1, LARGE)


async def test_the_backlog_is_what_the_socket_has_not_taken(rig):
    notes = [Note(1, LARGE), Note(2)]
    for each in notes:
        rig.channel.send_now(each)
    left = sum(len(framing.encode_frame([each])) for each in notes)
    while left:
        left -= len(rig.take_bytes())
        assert rig.channel.backlog == left
        await asyncio.sleep(0)


async def test_on_drained_is_called_once_for_each_backlog_and_never_without_one(rig):
    rig.channel.send_now(Note(1))
    assert rig.channel.backlog == 0
    for _ in range(2):
        rig.channel.send_now(Note(2, LARGE))
        await ticks()
        assert rig.seen() == []
        await rig.take_backlog()
        await ticks()
        assert rig.seen() == ["drained"]


async def test_a_paused_channel_still_sends_but_delivers_nothing_until_it_resumes(rig):
    rig.channel.pause_reading()
    rig.tell(Note(1))
    rig.peer.shutdown(socket.SHUT_WR)
    rig.channel.send(Note(2))
    await ticks()
    assert (rig.seen(), rig.arrived()) == ([], [[Note(2)]])
    rig.channel.resume_reading()
    assert await rig.until_closed() == [Note(1)]


async def test_a_peer_that_closes_with_messages_unread_is_heard_to_the_end(rig, caplog):
    rig.channel.send_now(Note(1))
    rig.tell(Note(2))
    rig.peer.close()
    assert await rig.until_closed() == [Note(2)]
    assert not rig.channel.read()
    assert (rig.channel.closed, rig.seen(), caplog.text) == (True, [], "")


async def test_a_backlog_for_a_peer_that_has_closed_is_dropped_but_its_last_words_are_not(rig):
    rig.channel.pause_reading()
    rig.channel.send_now(Note(1, LARGE))
    rig.tell(Note(2))
    rig.peer.close()
    assert (await rig.events.get(), rig.channel.backlog) == ("drained", 0)
    rig.channel.resume_reading()
    assert await rig.until_closed() == [Note(2)]


async def test_close_drops_the_backlog_calls_nobody_and_makes_later_calls_harmless(rig, caplog):
    rig.channel.send_now(Note(1, LARGE))
    rig.channel.close()
    rig.channel.send(Note(2))
    rig.channel.send_with_payload(Note(3), b"late")
    rig.channel.resume_reading()
    rig.channel.finish(1)
    await ticks()
    assert len(rig.take_bytes()) < len(LARGE)
    assert (rig.peer.recv(1), rig.channel.backlog, rig.seen(), caplog.text) == (b"", 0, [], "")


async def test_finish_sends_the_rest_without_the_loop_and_closes(rig):
    rig.channel.send_now(Note(1, LARGE))
    rig.channel.send(Note(2))
    rig.peer.settimeout(20)
    with ThreadPoolExecutor(1) as pool:
        arriving = pool.submit(rig.arrived)
        rig.channel.finish(20)
        assert arriving.result() == [[Note(1, LARGE)], [Note(2)]]
    assert rig.channel.closed


async def test_finish_gives_up_on_a_peer_that_does_not_read(rig):
    rig.channel.send(Note(1, LARGE))
    rig.channel.finish(0.01)
    assert (rig.channel.closed, rig.channel.backlog) == (True, 0)


async def test_a_handler_that_raises_loses_no_reply_and_leaves_the_channel_open(rig, caplog):
    def reply_and_fail(message):
        rig.channel.send(message)
        raise LookupError("no such order")

    rig.handle = reply_and_fail
    rig.tell(Note(1), Note(2))
    rig.channel.read()
    assert (rig.arrived(), rig.channel.closed) == ([[Note(1), Note(2)]], False)
    assert [record.exc_info[0] for record in caplog.records] == [LookupError] * 2


@pytest.mark.parametrize(
    "stream", [framing.encode_frame([Stranger(), Note(2)]), b"GET / HTTP/1.1\r\n"], ids=["message", "framing"]
)
async def test_a_peer_that_is_not_ours_is_cut_off_for_a_mistake_without_a_log(make_rig, caplog, stream):
    caplog.set_level(logging.INFO, "supervisor")
    rig = make_rig(is_ours=False)
    rig.tell(Note(1))
    assert await rig.events.get() == Note(1)
    rig.peer.sendall(stream)
    assert await rig.events.get() == "closed"
    assert (rig.peer.recv(1), caplog.text) == (b"", "")


class Other(framing.Message):
    pass


async def test_each_handler_hears_the_types_that_it_listens_for_in_the_order_of_listening():
    near, far = socket.socketpair()
    sender, receiver = (Channel(asyncio.get_running_loop(), each, lambda: None) for each in (near, far))
    heard = asyncio.Queue()
    receiver.listen(Log | Other, lambda message: heard.put_nowait(("both", message)))
    receiver.listen(Other, lambda message: heard.put_nowait(("one", message)))
    for message in (Other(), Log("a")):
        sender.send(message)
    assert [await heard.get() for _ in range(3)] == [("both", Other()), ("one", Other()), ("both", Log("a"))]
    sender.close()
    receiver.close()


async def test_descriptors_arrive_by_name_with_their_own_message():
    near, far = socket.socketpair()
    sender, receiver = Channel(asyncio.get_running_loop(), near, lambda: None), BlockingChannel(far, Log)
    with far, open(os.devnull) as nothing, open(__file__) as source:
        sent = {"nothing": nothing.fileno(), "source": source.fileno()}
        sender.send(Log("plain"))
        sender.send_descriptors(Log("loaded"), sent)
        assert (receiver.receive(), receiver.take_descriptors()) == (Log("plain"), {})
        assert receiver.receive() == Log("loaded")
        arrived = receiver.take_descriptors()
        assert {
            name: os.path.sameopenfile(each, sent[name]) for name, each in arrived.items()
        } == dict.fromkeys(sent, True)
        close_all(list(arrived.values()))
    sender.close()
