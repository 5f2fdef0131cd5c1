"""A FastAPI app with a light route and one that computes for 50 ms, and timings of `offload.run`."""

import asyncio
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from fastapi import FastAPI

from benchmarks.apps.fastapi_app import lifespan
from supervisor import offload

HEAVY_SECONDS = 0.05
BUFFER_SIZE = 30_000_000

app = FastAPI(lifespan=lifespan)


@app.post("/pid")
async def light():
    return os.getpid()


@app.post("/reports/{number}")
async def heavy(number: int):
    # By CPU time, so that a process that gets less of a core takes longer, as with real work.
    end = time.thread_time() + HEAVY_SECONDS
    while time.thread_time() < end:
        sum(range(2000))
    return os.getpid()


def nothing():
    pass


def read_every_page(data):
    return sum(memoryview(data)[::4096])


async def median_seconds(call, count):
    await call()
    timings = []
    for _ in range(count):
        start = time.perf_counter()
        await call()
        timings.append(time.perf_counter() - start)
    return statistics.median(timings)


async def time_calls(run, shared):
    data = os.urandom(BUFFER_SIZE)

    def crowd():
        return asyncio.gather(*(run(nothing) for _ in range(64)))

    return {
        "crowd": await median_seconds(crowd, 20) / 64,
        "empty": await median_seconds(lambda: run(nothing), 1000),
        "bytes": await median_seconds(lambda: run(read_every_page, data), 7),
        "shared": await median_seconds(lambda: run(read_every_page, shared or data), 7),
    }


@app.get("/calls")
async def calls():
    loop = asyncio.get_running_loop()
    with offload.SharedBuffer(os.urandom(BUFFER_SIZE)) as shared:
        ours = await time_calls(offload.run, shared)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        theirs = await time_calls(lambda *call: loop.run_in_executor(executor, *call), None)
    return [ours, theirs]
