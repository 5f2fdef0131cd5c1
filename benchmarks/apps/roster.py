"""Workers sign in at lifespan start-up, which tells them from a server's other processes on any server."""

import os

FOLDER_VARIABLE = "BENCHMARK_ROSTER"


def sign_in() -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        open(os.path.join(folder, str(os.getpid())), "w").close()


async def lifespan(receive, send) -> None:
    await receive()
    sign_in()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await send({"type": "lifespan.shutdown.complete"})
