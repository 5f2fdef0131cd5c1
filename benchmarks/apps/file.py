"""Starlette's FileResponse, which uses `pathsend` where the server offers it."""

import tempfile

from starlette.responses import FileResponse

from benchmarks.apps.plain import MEBIBYTE
from benchmarks.apps.roster import lifespan

_file = tempfile.NamedTemporaryFile()  # noqa: SIM115 (It lasts as long as the worker.)
_file.write(MEBIBYTE)
_file.flush()


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await lifespan(receive, send)
    else:
        await FileResponse(_file.name)(scope, receive, send)
