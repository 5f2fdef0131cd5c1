"""A site behind Admission, for the tests on real workers."""

import os
import secrets
import time

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route, WebSocketRoute

from supervisor import throttle
from supervisor.throttle.admission.in_worker.recent_users import recent_users


async def pid(request):
    time.sleep(float(request.url.query or 0))
    return JSONResponse(os.getpid())


async def login(request):
    response = JSONResponse(token := secrets.token_hex())
    response.set_cookie("session", token)
    return response


async def enrol(request):
    """Admit many users, as requests would, without the time that HTTP takes."""
    users = recent_users()
    for start in range(0, int(request.url.query), 1000):
        written = [users.record(b"user %d" % number, 99) for number in range(start, start + 1000)]
        await written[-1]
    return JSONResponse(None)


async def count_known(request):
    kind, count = request.url.query.encode().split(b",")
    users = recent_users()
    return JSONResponse(sum(users.age(b"%b %d" % (kind, number)) < 16 for number in range(int(count))))


async def greet(socket):
    await socket.accept()
    await socket.send_text("hello")
    await socket.receive()


routes = [Route(f"/{each.__name__}", each) for each in (pid, login, enrol, count_known)]
site = Starlette(routes=[*routes, Route("/health", pid), WebSocketRoute("/socket", greet)])
app = throttle.Admission(site, cookie="session", exempt=["/health", "/login", "/count_known"], cooldown=0.5)
