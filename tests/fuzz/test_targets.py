"""A short, seeded pass over the fuzzer's targets, which also keeps them working."""

import random
from types import SimpleNamespace

import h11
import pytest

from tests.fuzz import answers
from tests.fuzz.targets import SAMPLES, runner


@pytest.fixture(autouse=True)
def fresh_loop():
    yield
    runner().close()
    runner.cache_clear()


@pytest.mark.parametrize("target", SAMPLES, ids=lambda target: target.__name__)
def test_damaged_input_cut_at_any_byte_does_no_harm_and_is_answered_well(target):
    sample, chance = SAMPLES[target], random.Random(0)
    for cut in range(len(sample)):
        target(sample, cut)
        for _ in range(3):
            damaged = bytearray(sample)
            damaged[cut] = chance.choice([0, 1, 0xFF, chance.randrange(256)])
            target(bytes(damaged), chance.randrange(len(sample)))


OK = b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\na"
BAD_HEAD = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 4\r\nconnection: close\r\n\r\nhost"


@pytest.mark.parametrize(
    "written", [OK + OK, OK + b"b", BAD_HEAD, OK + BAD_HEAD * 2, OK.replace(b"200", b"500")]
)
def test_the_check_notices_a_wrong_answer_to_one_served_request(written):
    with pytest.raises((AssertionError, h11.RemoteProtocolError)):
        answers.check_http1(b"GET / HTTP/1.1\r\n\r\n", written, [SimpleNamespace(method=b"GET")])
