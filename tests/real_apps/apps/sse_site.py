import asyncio
import os
from contextlib import asynccontextmanager

from sse_starlette.sse import AppStatus, EventSourceResponse
from starlette.applications import Starlette
from starlette.routing import Route

from supervisor import cluster


async def events(request):
    async def until_the_gate_opens():
        try:
            yield {"data": os.getpid()}
            while not os.path.exists(request.query_params["gate"]):
                await asyncio.sleep(0.01)
            yield {"data": "done"}
        finally:
            print("stream closed", flush=True)

    return EventSourceResponse(until_the_gate_opens())


@asynccontextmanager
async def lifespan(app):
    async def end_streams():
        await cluster.worker.wait_for_drain()
        AppStatus.should_exit = True

    task = asyncio.create_task(end_streams())
    yield
    task.cancel()


app = Starlette(routes=[Route("/", events)])
prompt_app = Starlette(routes=[Route("/", events)], lifespan=lifespan)
