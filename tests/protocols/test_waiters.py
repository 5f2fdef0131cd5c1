import asyncio

from supervisor.protocols.waiters import Waiters


async def test_p9_waits_that_time_out_do_not_pile_up():
    waiters, loop = Waiters(), asyncio.get_running_loop()
    patient = waiters.wait(loop)
    for _ in range(100):
        waiters.wait(loop).cancel()
    assert len(waiters) <= 2
    assert waiters.are_waiting
    waiters.wake()
    assert patient.done()
    waiters.wait(loop).cancel()
    assert not waiters.are_waiting
