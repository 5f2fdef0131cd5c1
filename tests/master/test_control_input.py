"""Whatever arrives on the control socket concerns that connection alone."""

import random
import socket
from contextlib import suppress

import pytest

from supervisor.cli.client import Client
from supervisor.ipc.control import AskStatus, ControlReply, Progress, StatusReport
from supervisor.ipc.framing import LENGTH, FrameReader, encode_frame
from tests.protocols.probing import Probe

QUESTION = bytes(encode_frame([AskStatus()]))


@pytest.fixture(scope="module")
def server():
    with Probe() as server:
        yield server


def connect(server):
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(20)
    sock.connect(server.control)
    return sock


def test_a_request_cut_at_any_byte_is_answered(server):
    for cut in range(1, len(QUESTION)):
        with connect(server) as sock:
            sock.sendall(QUESTION[:cut])
            assert server.status().ready  # So the master has read the first part.
            sock.sendall(QUESTION[cut:])
            reader = FrameReader(ControlReply)
            while not (replies := reader.feed(data := sock.recv(65536))):
                assert data
            assert isinstance(replies[0], StatusReport)


def test_malformed_input_closes_that_connection_only(server):
    chance = random.Random(0)
    contents = [chance.randbytes(chance.randrange(2, 40)) for _ in range(100)]
    contents += [QUESTION[4:at] + b"\xc1" + QUESTION[at + 1 :] for at in range(4, len(QUESTION))]
    contents += [b"\x91\x92\xa9AskStatus" + b"\x91" * 200_000, b"\xdd\xff\xff\xff\xff"]
    inputs = [LENGTH.pack(len(content)) + content for content in contents]
    with Client(server.control) as bystander, server.logging_nothing():
        for data in [*inputs, b"GET / HTTP/1.1\r\n\r\n", encode_frame([Progress("not a request")])]:
            with connect(server) as sock, suppress(ConnectionError):
                cut = chance.randrange(len(data))
                sock.sendall(data[:cut])
                sock.sendall(data[cut:])
                assert sock.recv(1) == b""
        assert bystander.status().ready
