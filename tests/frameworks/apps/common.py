"""What the apps share, so that each shows only its framework's own way of doing things."""

import asyncio

events = []
_released = asyncio.Event()


def release():
    _released.set()


async def two_parts():
    """The second part comes only after the client, having read the first, asks for it."""
    _released.clear()
    yield b"first"
    await _released.wait()
    yield b"second"


async def silent_after_one_part():
    try:
        yield b"first"
        await asyncio.Event().wait()
    finally:
        events.append("stream closed")


def start_job():
    _released.clear()
    return job


async def job():
    await _released.wait()
    events.append("job done")
