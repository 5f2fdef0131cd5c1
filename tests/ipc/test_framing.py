from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.ipc.control import ControlReply, Outcome, Progress
from supervisor.ipc.framing import LENGTH, MAX_FRAME_SIZE, FrameError, FrameReader, encode_frame

texts = st.text() | st.integers(0, 70_000).map("x".__mul__)
batches = st.lists(
    st.lists(st.builds(Progress, texts) | st.builds(Outcome, st.booleans(), texts), max_size=3), max_size=4
)


@given(batches, st.data())
def test_frames_cut_at_any_bytes_give_the_same_messages(sent, data):
    stream = b"".join(map(encode_frame, sent))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    reader = FrameReader(ControlReply)
    received = [
        each for start, end in pairwise([0, *cuts, len(stream)]) for each in reader.feed(stream[start:end])
    ]
    assert received == [message for batch in sent for message in batch]
    assert reader.missing == LENGTH.size


@given(st.binary())
def test_arbitrary_content_gives_expected_messages_or_a_frame_error(content):
    try:
        messages = FrameReader(ControlReply).feed(LENGTH.pack(len(content)) + content)
    except FrameError:
        return
    assert all(isinstance(message, ControlReply) for message in messages)


DEEP = b"\x91\x93\xa8Progress\xa0" + b"\x91" * 200_000 + b"\0"


@pytest.mark.parametrize(
    "data", [LENGTH.pack(MAX_FRAME_SIZE + 1), LENGTH.pack(len(DEEP)) + DEEP], ids=["large", "deep"]
)
def test_p9_a_frame_has_bounds(data):
    with pytest.raises(FrameError):
        FrameReader(ControlReply).feed(data)
