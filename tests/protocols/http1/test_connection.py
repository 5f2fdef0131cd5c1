"""Persistence, pipelining and the ends of a connection."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.wire import Wire, post, request


def test_a_connection_serves_one_request_after_another(probe):
    with Wire(probe) as wire:
        assert [wire.ask(request(f"/say?{n}")).body for n in range(3)] == [b"0", b"1", b"2"]


@pytest.mark.parametrize(
    "last",
    [
        request("/say", "Connection: close"),
        request("/say", "Connection: keep-alive, CLOSE"),
        request("/say", "Connection: keep-alive", "Connection: close"),
        request("/say", version="1.0"),
        request("/headers?close"),
    ],
)
def test_nothing_is_processed_after_a_close(probe, key, last):
    with Wire(probe, last + request(f"/gated?{key}")) as wire:
        assert wire.response().headers["connection"] == "close"
        assert wire.read() == b""
    assert probe.note(key) is None


def test_http_1_0_keeps_alive_on_request(probe):
    with Wire(probe) as wire:
        for _ in range(2):
            response = wire.ask(request("/say?a", "Connection: Keep-Alive", version="1.0"))
            assert (response.body, response.headers["connection"]) == (b"a", "keep-alive")


@pytest.mark.parametrize("size", [10, 16_000_000])
def test_a_stream_to_http_1_0_ends_with_an_orderly_close(probe, size):
    with Wire(probe) as wire:
        response = wire.ask(request(f"/large_stream?{size}", "Connection: keep-alive", version="1.0"))
    assert "transfer-encoding" not in response.headers
    assert (len(response.body), response.headers["connection"]) == (size, "close")


@pytest.mark.parametrize("count, size", [(1, 131_100), (4000, 0)])
def test_reading_goes_on_after_input_that_was_held_back_ends_with_a_request(probe, key, count, size):
    with Wire(probe, request(f"/gated?{key}")) as wire:
        probe.wait_for_note(key, "waiting")
        wire.send(post("/echo", body=bytes(size)) * count)
        probe.settled_log()  # By now the worker has read enough to pause.
        probe.open_gate(key)
        assert [len(wire.response().body) for _ in range(count + 1)][1:] == [size] * count
        assert wire.ask(request("/say?next")).body == b"next"


def test_pipelined_responses_keep_the_order_of_their_requests(probe):
    with Wire(probe, request("/sleep?0.05") + request("/stream") + request("/say?last")) as wire:
        assert [wire.response().body for _ in range(3)] == [b"ok", b"onetwothree", b"last"]


def test_a_deep_pipeline_with_bodies_is_served_in_order(probe):
    bodies = [b"%d," % n * (50_000 if n % 1000 == 1 else n % 9 + 1) for n in range(4000)]
    chunked = post("/echo", "Transfer-Encoding: chunked")
    sent = b"".join(
        post("/echo", body=body) if n % 3 else chunked + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        for n, body in enumerate(bodies)
    )
    with Wire(probe) as wire, ThreadPoolExecutor() as pool:
        sending = pool.submit(wire.send, sent)
        assert [wire.response().body for _ in bodies] == bodies
        sending.result()


def test_requests_before_a_bad_one_are_answered_first(probe):
    with Wire(probe, request("/sleep?0.05") + request("/say") + b"\0\r\n\r\n" + request()) as wire:
        assert [wire.response().status for _ in range(3)] == [200, 200, 400]
        assert wire.read() == b""


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("tail", [b"", b"\r\n", b"GET /unfini"])
def test_a_client_that_half_closes_gets_all_its_responses(probe, count, tail):
    with Wire(probe, request("/sleep?0.02") * count + tail) as wire:
        wire.half_close()
        assert [wire.response().body for _ in range(count)] == [b"ok"] * count
        assert b" 200 " not in wire.read()


def test_a_large_response_is_finished_after_a_half_close(probe):
    with Wire(probe, request("/large?16000000")) as wire:
        wire.half_close()
        assert len(wire.response().body) == 16_000_000
        assert wire.read() == b""


def test_a_last_response_reaches_a_client_that_is_still_uploading(probe):
    with Wire(probe, post("/headers?close", body=bytes(8_000_000))) as wire:
        assert wire.response().body == b"ok"
        assert wire.read() == b""


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize(
    "first",
    [request("/context"), post("/context", body=bytes(1_000_000)), request("/context?8000000")],
    ids=["plain", "after paused reading", "after paused writing"],
)
def test_context_variables_never_reach_the_next_request(probe, first, pipelined):
    second = request("/context")
    with Wire(probe) as wire:
        seen = [wire.ask(first + second * pipelined), wire.ask(second * (not pipelined)), wire.ask(second)]
    assert [response.body.strip() for response in seen] == [b"set at import"] * 3
