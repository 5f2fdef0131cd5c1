"""Checks of `offload.run` that run inside a real worker. Each function in __all__ is a test."""

import asyncio
import gc
import os
import pickle
import sys
import threading
import time

import numpy
import psutil
import pytest

from supervisor import offload

__all__ = [
    "a_crash_fails_the_job_and_never_runs_it_again",
    "a_function_may_run_a_loop_of_its_own_and_a_call_may_come_from_one",
    "a_shared_buffer_is_one_memory_for_both_sides",
    "a_timeout_or_a_cancellation_stops_the_job",
    "an_exception_comes_with_its_remote_traceback",
    "large_bytes_and_arrays_travel_whole",
    "results_come_from_a_process_of_lower_priority",
    "what_cannot_be_pickled_is_named",
]


def echo(*arguments, **keywords):
    return arguments, keywords


async def doubled(value):
    await asyncio.sleep(0)
    return await offload.run(sum, [value, value])


def divide(top, bottom):
    return top / bottom


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_picky():
    raise Picky(1, 2)


def mark_and_spin(buffer):
    buffer[0] = 1
    try:
        while True:
            time.sleep(30)
    finally:
        buffer[0] = 2


async def mark_and_wait(buffer):
    buffer[0] = 1
    try:
        await asyncio.sleep(30)
    finally:
        buffer[0] = 2


def count_and_die(buffer, ballast):
    buffer[0] += 1
    os._exit(1)


def increment(buffer):
    numpy.frombuffer(buffer, numpy.uint8)[:] += 1
    return offload.SharedBuffer(b"made in the pool")


def held_memory():
    gc.collect()
    return [each.path for each in psutil.Process().open_files() if "memfd" in each.path] + [
        each.path for each in psutil.Process().memory_maps() if each.path.endswith(("-job", "-buffer"))
    ]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def results_come_from_a_process_of_lower_priority():
    assert await offload.run(echo, 1, {"a": (2,)}, function=3) == ((1, {"a": (2,)}), {"function": 3})
    assert await offload.run(os.getpid) != os.getpid()
    assert await offload.run(os.nice, 0) > os.nice(0)
    assert await offload.run(doubled, 21) == 42
    assert await asyncio.gather(*(offload.run(abs, -n) for n in range(200))) == list(range(200))


def with_own_loop():
    return asyncio.run(asyncio.sleep(0, "done"))


async def a_function_may_run_a_loop_of_its_own_and_a_call_may_come_from_one():
    assert await offload.run(with_own_loop) == "done"
    assert await asyncio.to_thread(asyncio.run, offload.run(abs, -1)) == 1


async def an_exception_comes_with_its_remote_traceback():
    with pytest.raises(ZeroDivisionError) as raised:
        await offload.run(divide, 1, 0)
    assert isinstance(raised.value.__cause__, offload.RemoteTraceback)
    assert "return top / bottom" in str(raised.value.__cause__)
    with pytest.raises(offload.OffloadError, match="Picky: 1 and 2"):
        await offload.run(raise_picky)
    with pytest.raises(offload.OffloadError, match="SystemExit: 3"):
        await offload.run(sys.exit, 3)


async def what_cannot_be_pickled_is_named():
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        await offload.run(lambda: 1)
    with pytest.raises(TypeError, match="lock"):
        await offload.run(threading.Lock)


async def a_timeout_or_a_cancellation_stops_the_job():
    await offload.run(abs, 0)
    with pytest.raises(TimeoutError):
        await offload.run(time.sleep, 60, timeout=0.05)
    for function in (mark_and_spin, mark_and_wait):
        with offload.SharedBuffer(1) as buffer:
            job = asyncio.create_task(offload.run(function, buffer))
            await until(lambda buffer=buffer: buffer[0] == 1)
            job.cancel()
            await until(lambda buffer=buffer: buffer[0] == 2)


async def large_bytes_and_arrays_travel_whole():
    before = psutil.Process().num_fds()
    for size in (100_000, 300_000, 400_000, 30_000_000):
        blob = os.urandom(size)
        array = numpy.arange(size // 8).reshape(-1, 4)
        (back, strided, same), _ = await offload.run(echo, {"blob": blob}, array[::2], array)
        assert back == {"blob": blob}
        assert (strided == array[::2]).all()
        assert (same == array).all()
        assert same.flags.writeable
        assert same.flags.aligned
        assert await offload.run(bytes, blob[: size // 2]) == blob[: size // 2]
    del strided, same
    await asyncio.sleep(0)
    assert await offload.run(held_memory) == []
    await until(lambda: held_memory() == [] and psutil.Process().num_fds() <= before)


async def a_shared_buffer_is_one_memory_for_both_sides():
    with offload.SharedBuffer(b"\1\2\3") as buffer, await offload.run(increment, buffer) as made:
        assert (buffer[:], made[:]) == (b"\2\3\4", b"made in the pool")
    assert held_memory() == []


async def a_crash_fails_the_job_and_never_runs_it_again():
    with offload.SharedBuffer(1) as runs:
        with pytest.raises(offload.Crashed):
            await offload.run(count_and_die, runs, bytes(5_000_000))
        assert await offload.run(abs, -1) == 1
        assert runs[0] == 1
    assert held_memory() == []
