"""A Litestar app with one coroutine route."""

from litestar import Litestar, get

from benchmarks.apps.roster import sign_in


@get("/")
async def hello() -> dict[str, str]:
    return {"message": "Hello, world!"}


app = Litestar([hello], on_startup=[sign_in])
