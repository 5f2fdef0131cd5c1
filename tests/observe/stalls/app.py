"""Each route holds up the event loop for a different reason."""

import asyncio
import gc
import importlib
import itertools
import sys
import time
from pathlib import Path

from tests.support.sample import hold_the_gil, note, respond

kept = [[] for _ in range(200_000)]


async def garbage():
    until = time.thread_time() + 0.1
    while time.thread_time() < until:
        gc.collect()


async def lazy_import():
    sys.modules.pop("slow_module", None)
    importlib.import_module("slow_module")


async def thread():
    await asyncio.to_thread(compute)


def compute():
    wait_for_the_test()
    # A builtin keeps the GIL for the whole of its call. The sizes suit slow machines and quick ones.
    for millions in itertools.cycle([1, 2, 4, 16]):
        sum(range(millions * 1_000_000))
        time.sleep(0.05)
        if Path("stop").exists():
            return


def wait_for_the_test():
    note("thread")
    while not Path("go").exists():
        time.sleep(0.01)


async def code():
    hold_the_gil(0.1)


async def app(scope, receive, send):
    if scope["type"] == "http":
        if route := scope["path"][1:]:
            await globals()[route]()
        await respond(send, 200, b"")
