"""These fail when asyncio changes what is used of it beyond its public API."""

import asyncio

import pytest
import uvloop

from supervisor.system.asyncio_internals import running_loop, set_running_loop


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


def test_code_that_is_shown_no_loop_can_run_its_own(run):
    def job(loop, done):
        set_running_loop(None)
        try:
            done.set_result((running_loop(), asyncio.run(asyncio.sleep(0, "inner"))))
        finally:
            set_running_loop(loop)

    async def main():
        loop, task = running_loop(), asyncio.current_task()
        # The offload pool too calls its jobs from a callback, since a thread can be in only one task.
        loop.call_soon(job, loop, done := loop.create_future())
        assert await asyncio.wait_for(done, 20) == (None, "inner")
        assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)

    run(main())
