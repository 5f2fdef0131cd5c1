import asyncio
import time

from supervisor.throttle.admission.in_worker.gate import Gate


async def test_an_overload_that_the_line_finds_after_the_last_arrival_ends_by_itself():
    gate = Gate(max_lag=0.03, max_in_flight=None, cooldown=0.05)

    async def newcomer():
        await gate.wait_in_line()
        if gate.is_overloaded:
            return "refused"
        time.sleep(0.01)
        return "served"

    assert "refused" in await asyncio.gather(*(newcomer() for _ in range(50)))
    async with asyncio.timeout(20):
        while gate.is_overloaded:
            await asyncio.sleep(0.01)
